"""Run LLM agent chains on Temporal."""
