"""The labelling application: a folder's photos, its stored edits, and the model that learns from them."""
