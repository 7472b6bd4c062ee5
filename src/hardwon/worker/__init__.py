"""Builds and runs a worker from a project's settings. Only this package wires the other parts together."""
