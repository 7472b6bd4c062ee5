"""What a model is sent, and what its reply means. Nothing here does I/O."""
