"""Projections of the journal."""
