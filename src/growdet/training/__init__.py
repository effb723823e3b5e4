"""The one training loop, with its budget, feature cache and checkpoints."""
