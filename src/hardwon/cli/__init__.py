"""The hardwon command."""
