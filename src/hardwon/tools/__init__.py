"""Tools: how they are declared, loaded and called, and the built-in ones."""
