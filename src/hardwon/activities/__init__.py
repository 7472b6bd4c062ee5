"""The Temporal activities. They do a run's work and record it in the journal, and each is safe to retry."""
