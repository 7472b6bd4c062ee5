"""The dashboard in the test's own process, read without a browser."""

import re
from typing import NamedTuple

import httpx2

from hardwon.ui.app import create_app
from hardwon.ui.site import Site

_TOKEN = "a-token-for-the-tests"
_ROW = re.compile(
    r'<a class="line (\w+) is-(\w+)[^>]*\?at=([^"]+)".*?<b>(.*?)</b>.*?<span class="figure">([\d,]*)</span>\s*</a>',
    re.DOTALL,
)


class Row(NamedTuple):
    kind: str
    status: str
    position: str
    title: str
    tokens: int


def open_dashboard(services):
    transport = httpx2.ASGITransport(create_app(Site(services, None), _TOKEN))
    headers = {"authorization": f"Bearer {_TOKEN}"}
    return httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=headers)


def outline_rows(page):
    return [Row(*fields, int(tokens.replace(",", "") or 0)) for *fields, tokens in _ROW.findall(page)]
