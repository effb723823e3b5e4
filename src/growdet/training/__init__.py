"""The one training loop, the sources of its batches, and the plan of phases that owns the clock."""
