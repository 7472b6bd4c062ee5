"""Posts a message to a webhook, signed as the Standard Webhooks specification describes."""

from __future__ import annotations

import asyncio
import base64
import binascii
import hmac
import json
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from hardwon.errors import HardwonError, UsageError
from hardwon.util.http import may_use_proxy, retry_after

_SECRET_PREFIX = "whsec_"
_TIMEOUT = 15


class NotDelivered(HardwonError):
    """The receiver did not accept a message. The text names only its host, as the rest of its URL may be a secret."""

    def __init__(self, message: str, *, retry_after: float | None = None, final: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.final = final


def signing_key(secret: str, variable: str) -> bytes:
    """Return the key in a secret: the base64 after `whsec_`, or else the secret's own bytes."""
    if not secret.startswith(_SECRET_PREFIX):
        return secret.encode(errors="surrogateescape")
    encoded = secret.removeprefix(_SECRET_PREFIX)
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not key:
        raise UsageError(f"{variable} starts with {_SECRET_PREFIX}, but the rest is not base64. Copy the secret again.")
    return key


def signed_headers(key: bytes, id: str, timestamp: int, body: bytes) -> dict[str, str]:
    signature = base64.b64encode(hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()
    return {"webhook-id": id, "webhook-timestamp": str(timestamp), "webhook-signature": f"v1,{signature}"}


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    key: bytes = field(repr=False)

    async def post(self, id: str, message: dict[str, Any]) -> None:
        """Make one attempt to deliver a message. Raises NotDelivered. Redirects are not followed."""
        import httpx2

        body, receiver = json.dumps(message).encode(), f"The webhook at {urlsplit(self.url).hostname}"
        headers = {"content-type": "application/json", **signed_headers(self.key, id, int(time.time()), body)}
        try:
            # Making a client loads the trusted certificates, which is too slow for the event loop.
            client = await asyncio.to_thread(httpx2.AsyncClient, timeout=None, trust_env=may_use_proxy(self.url))
            async with (
                asyncio.timeout(_TIMEOUT),
                client,
                client.stream("POST", self.url, content=body, headers=headers) as response,
            ):
                status, delay = response.status_code, retry_after(response.headers)
        except (TimeoutError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise NotDelivered(f"{receiver} did not answer ({type(error).__name__}).") from None
        if not 200 <= status < 300:
            raise NotDelivered(f"{receiver} answered {status}.", retry_after=delay, final=status == 410)
