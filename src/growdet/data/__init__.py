"""Formats, images, video and views. Nothing here imports torch."""
