"""Naming boxes with no gradient: the support set of labelled embeddings, `fit`, and the classifier that it gives."""
