"""The server and its routes, and the reranker that other programs call."""
