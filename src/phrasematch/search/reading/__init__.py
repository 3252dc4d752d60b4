"""A patent export, or a folder of text files, becomes documents."""
