"""Metrics and reports. Nothing here imports torch."""
