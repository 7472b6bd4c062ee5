"""Exports runs as traces, and workers' metrics, to OpenTelemetry and LangSmith."""
