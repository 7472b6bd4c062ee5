"""Stops the child processes that tools start with `multiprocessing` or a process pool, when a command ends."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time


def stop(timeout: float) -> None:
    """Give child processes `timeout` seconds to finish, and kill the rest. A normal exit would wait for ever."""
    if not (multiprocessing := sys.modules.get("multiprocessing")):
        return
    if pools := sys.modules.get("concurrent.futures.process"):
        # A normal exit calls this to stop the pools' idle workers. It waits for busy ones, so it gets a thread.
        threading.Thread(target=pools._python_exit, daemon=True).start()
    deadline = time.monotonic() + timeout
    while any(not child.daemon for child in multiprocessing.active_children()) and time.monotonic() < deadline:
        time.sleep(0.02)
    for child in multiprocessing.active_children():
        if not (child.daemon and timeout):  # `multiprocessing` ends a daemon itself, after the pool that owns it
            child.kill()


def _restore_signals() -> None:
    """Reset SIGTERM in a forked child.

    The child inherits the event loop's handlers, so it would otherwise pass SIGTERM to the command and survive.
    """
    if signal.set_wakeup_fd(-1) != -1:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_signals)
