"""A loopback relay to a server, through which a test makes that server seem down, hung or far away."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, address):
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._flowing = threading.Event()
        self._sockets = []
        self.latency = 0
        """Seconds that are added before the server's answer to each request."""
        self.restore()
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self):
        self._flowing.clear()

    def refuse(self):
        """Take no new connection, and keep those that are open."""
        self._refusing = True

    def cut(self):
        self.refuse()
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        self.cut()
        self._flowing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._refusing:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                asked = threading.Event()
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(*pair, asked, pair[0] is near), daemon=True).start()

    def _relay(self, source, sink, asked, is_from_client):
        with suppress(OSError), source:
            while data := source.recv(65536):
                self._flowing.wait()
                if is_from_client:
                    asked.set()
                elif self.latency and asked.is_set():
                    asked.clear()
                    time.sleep(self.latency)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
