"""The processes that tools start with `multiprocessing` or a process pool."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time


def end(patience: float) -> None:
    """Give them some seconds to finish, and kill the rest. `multiprocessing` would wait for ever at exit."""
    if not (multiprocessing := sys.modules.get("multiprocessing")):
        return
    if pools := sys.modules.get("concurrent.futures.process"):
        # Python's own exit calls this to tell the pools' idle workers to leave. It waits for the busy ones.
        threading.Thread(target=pools._python_exit, daemon=True).start()
    deadline = time.monotonic() + patience
    while any(not child.daemon for child in multiprocessing.active_children()) and time.monotonic() < deadline:
        time.sleep(0.02)
    for child in multiprocessing.active_children():
        if not (child.daemon and patience):  # `multiprocessing` ends a daemon itself, after the pool that owns it
            child.kill()


def _restore_signals() -> None:
    """A forked child shares the event loop's handlers. It would pass its own SIGTERM on to the command, and live."""
    if signal.set_wakeup_fd(-1) != -1:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_signals)
