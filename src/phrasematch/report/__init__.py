"""One HTML page about the runs and stacks in a working folder."""
