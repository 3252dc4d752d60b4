"""`auto`: the best stack that a time limit allows. A package named auto would hide the function."""
