"""Retryable Temporal activities: they do the work and write it in the journal."""
