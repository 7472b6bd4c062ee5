"""General helpers that know nothing of hardwon."""
