"""Continues a backbone's self-supervised training on the user's text."""
