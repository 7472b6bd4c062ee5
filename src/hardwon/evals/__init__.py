"""Runs a data set through variants of a chain, and compares the variants."""
