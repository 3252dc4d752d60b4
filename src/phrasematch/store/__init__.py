"""The files of runs, stacks, exports and studies. Nothing here imports torch."""
