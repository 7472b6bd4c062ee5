"""Times a command for a benchmark."""

import sys
import time
from contextlib import suppress

import psutil


def measure(project, *arguments):
    """Run a hardwon command to its end. Return the seconds that it took, and its process's peak memory in MB."""
    began, peak, command = time.monotonic(), 0, project.spawn(*arguments)
    process = psutil.Process(command.popen.pid)
    while command.popen.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    if command.popen.returncode:
        sys.exit(command.stderr)
    return time.monotonic() - began, peak / 1e6
