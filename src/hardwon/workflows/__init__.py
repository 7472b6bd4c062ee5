"""Deterministic Temporal workflows. They hold positions in the journal, never text."""
