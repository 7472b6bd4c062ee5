"""Scripts that download, each run as a process of its own.

Their libraries keep threads that cannot be cancelled; a process can be. A line of output that starts with
"progress: " is shown to the user.
"""
