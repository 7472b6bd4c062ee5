"""Serving a run in the calling process, as `hardwon run` and `hardwon.run` do."""
