"""The command `auto`: the best stack that a time limit allows."""
