"""OpenAI-compatible model endpoints."""
