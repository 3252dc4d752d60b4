"""Tables, contexts, folds and groups. Nothing here imports torch."""
