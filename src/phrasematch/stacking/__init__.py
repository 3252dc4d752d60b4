"""From out-of-fold files to a fitted, validated stack. Nothing here imports torch."""
