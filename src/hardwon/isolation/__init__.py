"""Helper processes for work whose cost a user, a model or a tool controls."""
