"""Backbones. Each maps RGB in [0, 1] to a list of feature maps and reports its `channels` and `strides`."""
