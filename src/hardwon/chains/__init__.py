"""Reads, checks and fills in chain files, and holds the built-in chains."""
