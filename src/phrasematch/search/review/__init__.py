"""A searcher's own work on an index: marks, searches, concepts, claims and decisions."""
