"""Necks. Each maps the images and the backbone's features to three levels, finest first."""
