"""Scripts that download and convert, each run as a process of its own, and the modules that only they import.

They are processes because a process can be killed, while the threads that their libraries start cannot be cancelled.
A line of output that starts with "progress: " is shown to the user.
"""
