"""Deleting runs: by retention, and by `forget`."""
