"""One objective each, plugged into the training loop."""
