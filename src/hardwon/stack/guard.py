"""Runs a server that has no login so that only its owner can connect: `python -m hardwon.stack.guard COMMAND...`

The guard answers the `accept` calls of the server and of its subprocesses, on every port that they open. It closes
another user's connection unread, and gives the server the socket of any other. No traffic passes through the guard.
If either process ends, so does the other.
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
    def __init__(self) -> None:
        # A signal can make a caller start its call again just as it is answered. The connection waits here,
        # under its listener's inode.
        self._undelivered: defaultdict[int, list[Accepted]] = defaultdict(list)

    def serve(self, channel: int) -> None:
        for call in seccomp.calls(channel):
            # A call on a blocking socket lasts until somebody connects.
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
            connection, peer = undelivered.pop() if undelivered else _next_of_ours(listener, call)
        try:
            call.succeed(connection, peer)
        except OSError:
            undelivered.append((connection, peer))
            raise
        return connection.close()


def _next_of_ours(listener: socket.socket, call: seccomp.AcceptCall) -> Accepted:
    """Accept the owner's next connection. A non-blocking listener that has none raises BlockingIOError."""
    while True:
        # Waiting inside `accept` would keep the port open after its process has died.
        while os.get_blocking(listener.fileno()) and not select.select([listener], [], [], 0.5)[0]:
            call.check_waiting()
        connection, peer = listener.accept()
        if sockets.is_ours(peer[:2], connection.getsockname()[:2]):
            return connection, peer[:2]
        connection.close()


def main(command: list[str]) -> int:
    # The interception holds for one thread and what it starts, so the guard's other threads can still accept.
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
