"""Runs a server that has no login so that only its owner can connect: `python -m hardwon.stack.guard COMMAND...`

The guard answers the `accept` calls of the server and of its subprocesses, on every port that they open. It closes
another user's connection without reading it, and hands the owner's connections to the server. No traffic passes through
the guard. If the guard or the server ends, so does the other.
"""

from __future__ import annotations

import errno
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from hardwon.stack import seccomp, sockets

Accepted = tuple[socket.socket, sockets.Address]


class Guard:
    """Accepts connections on behalf of the server, and passes on only those of the server's owner."""

    def __init__(self) -> None:
        # A signal can make the server restart its `accept` call just as the guard answers it. The connection is then
        # kept here for the next call, keyed by the inode of the listening socket.
        self._undelivered: defaultdict[int, list[Accepted]] = defaultdict(list)

    def serve(self, channel: int) -> None:
        for call in seccomp.calls(channel):
            # Each call gets a thread, because a call on a blocking socket lasts until somebody connects.
            threading.Thread(target=self.answer, args=(call,), daemon=True).start()

    def answer(self, call: seccomp.AcceptCall) -> None:
        try:
            self._accept(call)
        except OSError as error:
            call.fail(error.errno or errno.EIO)

    def _accept(self, call: seccomp.AcceptCall) -> None:
        with call.listener() as listener:
            if listener.family == socket.AF_UNIX:
                return call.proceed()
            undelivered = self._undelivered[os.fstat(listener.fileno()).st_ino]
            connection, peer = undelivered.pop() if undelivered else _accept_from_owner(listener, call)
        try:
            call.succeed(connection, peer)
        except OSError:
            undelivered.append((connection, peer))
            raise
        return connection.close()


def _accept_from_owner(listener: socket.socket, call: seccomp.AcceptCall) -> Accepted:
    """Accept the owner's next connection. A non-blocking listener that has none raises BlockingIOError."""
    while True:
        # Wait in `select`, because waiting in `accept` would keep the port open after the server has died.
        while os.get_blocking(listener.fileno()) and not select.select([listener], [], [], 0.5)[0]:
            call.check_waiting()
        connection, peer = listener.accept()
        if sockets.is_ours(peer[:2], connection.getsockname()[:2]):
            return connection, peer[:2]
        connection.close()


def main(command: list[str]) -> int:
    """Run a command under the guard, and return its exit status."""
    # The seccomp filter applies to one thread and to what that thread starts. So the server is launched from a thread
    # of its own, and the guard's other threads can still accept connections.
    with ThreadPoolExecutor(1) as launcher:
        try:
            channel = launcher.submit(seccomp.intercept_accept).result()
            server = launcher.submit(subprocess.Popen, command, preexec_fn=seccomp.die_with_parent).result()
        except OSError as error:
            sys.exit(str(error))
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        threading.Thread(target=Guard().serve, args=(channel,), daemon=True).start()
        return server.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
