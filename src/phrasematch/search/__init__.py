"""Finds phrases in a large collection: the index, retrieval and the server."""
