"""Members that train no network: trees on wording, and on a frozen backbone's embeddings."""
