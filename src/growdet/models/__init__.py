"""Networks, the catalog of families and what each can do, and the model file."""
