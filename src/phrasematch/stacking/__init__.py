"""From out-of-fold files to a blend. Nothing here imports torch."""
