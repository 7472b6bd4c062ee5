"""Chains that are written as Python functions: how users declare them, and how one is run and replayed in memory.

Nothing here does I/O. `activities/functions` connects it to the journal.
"""
