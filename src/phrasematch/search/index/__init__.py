"""What an index stores, how texts get their vectors, and how documents are ranked."""
