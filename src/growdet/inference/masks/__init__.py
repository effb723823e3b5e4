"""Outlines from boxes: one stage after detection. PyTorch is imported only when an `Outliner` is made."""
