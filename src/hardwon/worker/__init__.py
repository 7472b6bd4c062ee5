"""Settings in, running worker out: the one place that wires things together."""
