"""Trains a small student on what a run or a stack has learnt."""
