"""Sinks copy a run's journal to the graph and to tracing backends."""
