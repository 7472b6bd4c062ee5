"""JSON Schemas and Pydantic validators, checked within limits."""
