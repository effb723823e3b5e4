"""A copy of a user's data set in which only what they edited differs."""

from growdet.workspace.patching.copying import write_patched

__all__ = ["write_patched"]
