"""A folder of photos that is being labelled, and the model that learns from each box. The web page calls this."""

from growdet.api.workspace.marks import Edit, Mark, Record
from growdet.api.workspace.workspace import Workspace

__all__ = ["Edit", "Mark", "Record", "Workspace"]
