"""Chain files: how they are read, and the built-in ones."""
