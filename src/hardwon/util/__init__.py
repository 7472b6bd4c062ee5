"""General helpers that depend on no other part of hardwon."""
