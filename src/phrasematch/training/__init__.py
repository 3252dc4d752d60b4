"""Fits a run, fold by fold."""
