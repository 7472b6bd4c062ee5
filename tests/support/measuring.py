"""Runs commands and fetches the dashboard's pages for a benchmark."""

import re
import sys
import time
import urllib.parse
import urllib.request
from contextlib import suppress

import psutil

from support.project import until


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


class Dashboard:
    """`hardwon ui` in a process of its own, which ends when the project is closed."""

    def __init__(self, project):
        server = project.spawn("ui", "--port", "0")
        self._base = until(lambda: re.search(r"http://\S+", server.stdout))[0].rstrip("/")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path):
        page = self._opener.open(self._base + path).read().decode()
        assert "data-fallback" not in page, f"{path} did not come from the graph"
        return page

    def whole(self, path):
        """Return a page once none of its parts is pending."""
        while "data-pending" in (page := self.get(path)):
            time.sleep(0.25)
        return page

    def post(self, path, **form):
        """Send a form, and return the address of the page that it leads to."""
        with self._opener.open(self._base + path, urllib.parse.urlencode(form).encode()) as response:
            return response.url
