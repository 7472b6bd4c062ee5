"""Runs work in helper processes when a user, a model or a tool controls how much it costs."""
