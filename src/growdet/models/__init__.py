"""Networks, the table of model names and the model file."""
