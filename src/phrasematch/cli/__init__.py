"""Parses and prints. Modules here import the rest only once a command runs."""
