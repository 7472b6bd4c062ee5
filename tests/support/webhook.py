"""A loopback receiver of webhooks, which verifies each signature as the Standard Webhooks specification says."""

import base64
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = b"the key that signs each test alert"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


class Receiver(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/a-private-path"
        self.status = 204
        self.attempts = []
        """The id of each request."""
        self.accepted = {}
        """The messages that were answered with a 2xx status, by id."""
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def settings(self, more=""):
        return f'[notify]\nurl = "{self.url}"\nsecret_env = "HOOK_SIGNER"\n{more}\n'

    def about(self, execution):
        return [message for message in list(self.accepted.values()) if message["data"]["id"] == execution]

    def handle_error(self, request, client_address):
        """A sender that gave up has hung up."""

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        id, sent = self.headers["webhook-id"], self.headers["webhook-timestamp"]
        signature = base64.b64encode(hmac.new(KEY, f"{id}.{sent}.{body.decode()}".encode(), hashlib.sha256).digest())
        is_signed = (
            self.headers["webhook-signature"] == f"v1,{signature.decode()}" and abs(time.time() - int(sent)) < 300
        )
        self.server.attempts.append(id)
        status = self.server.status if is_signed else 401
        self.server.answering.wait()
        if status < 300:
            self.server.accepted[id] = json.loads(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass
