"""The web page: a server that only calls `growdet.api.workspace`, and static files that need no build."""

from growdet.ui.serving import serve

__all__ = ["serve"]
