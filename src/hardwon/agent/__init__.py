"""This package builds the messages that a model is sent, and parses its replies. It does no I/O."""
