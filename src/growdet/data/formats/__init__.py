"""One module for each label format. It finds and parses labels, and `growdet.data.cleaning` validates them."""
