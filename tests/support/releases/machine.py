"""Checking that a recording does not name the machine that made it."""

import getpass
import platform
import re
import sys
import tempfile
from pathlib import Path


def check_anonymous(name, data):
    """Fail if some bytes hold this machine's name, its user's name or one of its folders."""
    host, user = platform.node(), getpass.getuser()
    places = (Path.home(), Path(__file__).parents[3], sys.prefix, sys.base_prefix, tempfile.gettempdir())
    words = [*(f"{place}/" for place in places), f"@{host}", f"{user}@"]
    sticky_queue, json_value = rf"{re.escape(host)}:[0-9a-f]{{8}}-", rf': ?\\*"{re.escape(user)}\\*"'
    found = re.search("|".join([*map(re.escape, words), sticky_queue, json_value]).encode(), data)
    assert not found, f"{name} names this machine ({found[0]!r}). Remove the cause and the recording, and record again."
