"""The Temporal workflows. They are deterministic, and hold positions in the journal instead of text."""
