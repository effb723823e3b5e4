from ui.workbench import small_work

__all__ = ["small_work"]
