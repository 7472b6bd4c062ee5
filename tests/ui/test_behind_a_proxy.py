"""The dashboard as a team runs it: with a token, behind a TLS proxy, over a journal in S3."""

import ssl
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme
from playwright.sync_api import expect

from support.browser import follow, press
from support.help_desk import HelpDesk
from support.s3 import s3_server

TOKEN = "a-token-of-some-length-2"


@contextmanager
def tls_proxy(upstream):
    """Yield the address of a reverse proxy that keeps the Host header, as the docs ask."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            forwarded = {"x-forwarded-for": "192.0.2.7", "x-forwarded-proto": "https"}
            connection = HTTPConnection(urlsplit(upstream).netloc)
            connection.request(self.command, self.path, body, dict(self.headers) | forwarded)
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())
            connection.close()

        do_GET = do_POST = relay

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_shared_link_survives_the_token_and_a_call_is_approved(project, model, browser, tmp_path, monkeypatch):
    with s3_server(tmp_path) as env:
        for name, value in (env | {"HARDWON_STORE": f"s3://journal/{project.name}", "HARDWON_UI_TOKEN": TOKEN}).items():
            monkeypatch.setenv(name, value)
        desk = HelpDesk(project, model)
        run = desk.start("Pay back 90")
        with tls_proxy(desk.url) as address, browser.new_context(base_url=address, ignore_https_errors=True) as context:
            context.set_default_timeout(60_000)
            page = context.new_page()
            desk.wait_for_request(run)
            page.goto(f"/runs/{run}?at=s0.t0.c0")
            for token in ("not-the-token", TOKEN):
                page.get_by_label("Token").fill(token)
                with page.expect_navigation():
                    press(page, "Open")
            expect(page).to_have_url(f"/runs/{run}?at=s0.t0.c0")
            expect(page.locator("#detail")).to_contain_text('"cents": 90')
            assert [cookie["secure"] for cookie in context.cookies()] == [True]

            follow(page, "Inbox")
            expect(page.locator("#workers")).to_have_text("1 worker")
            press(page, "Approve")
            expect(page.get_by_role("heading", name="No run waits")).to_be_visible()
            page.goto(f"/runs/{run}")
            expect(page.locator("#detail .answer")).to_have_text("Refunded 90 cents")
        project.close()
    assert project.ledger() == ["refund 90"] and not project.journal.exists() and "Traceback" not in desk.server.stderr
