"""Runs each row of a file through a chain, with the evals' reader, records and runs."""
