from ui.workbench import short_rounds

__all__ = ["short_rounds"]
