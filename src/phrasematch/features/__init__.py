"""Pairs become arrays: words and their overlap, tokens, layouts and rows. No torch."""
