"""Scripts that download and convert, each run as a process of its own, and the modules that only they import.

Their libraries keep threads that cannot be cancelled; a process can be. A line of output that starts with
"progress: " is shown to the user.
"""
