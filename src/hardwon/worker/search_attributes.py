"""Registers hardwon's search attributes in a namespace, where that is allowed."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError

from hardwon.activities.runtime import Runtime
from hardwon.core.payloads import CHAIN_ATTRIBUTE, SCOPE_ATTRIBUTE, STATUS_ATTRIBUTE

_NAMES = (CHAIN_ATTRIBUTE, SCOPE_ATTRIBUTE, STATUS_ATTRIBUTE)
_TIMEOUT = timedelta(seconds=3)
_LONGEST_PAUSE = 300.0

log = logging.getLogger("hardwon")


async def set_up(client: Client, runtime: Runtime) -> None:
    """Register the attributes if they are missing, and let the runs that begin from now on set them if they exist."""
    if runtime.settings.file.worker.search_attributes and not await _use_if_known(client, runtime):
        keywords = dict.fromkeys(_NAMES, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
        try:
            request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
            await client.operator_service.add_search_attributes(request, timeout=_TIMEOUT)
        except RPCError as error:
            log.debug("The search attributes were not registered: %s", error)
        await _use_if_known(client, runtime)


async def keep_looking(client: Client, runtime: Runtime) -> None:
    """Check ever less often until the attributes exist. A server may learn of them late, or a person may add them."""
    pause = 5.0
    while runtime.settings.file.worker.search_attributes and not runtime.search_attributes:
        await asyncio.sleep(pause)
        await _use_if_known(client, runtime)
        pause = min(pause * 2, _LONGEST_PAUSE)


async def _use_if_known(client: Client, runtime: Runtime) -> bool:
    """Turn the attributes on if a query can name them. Setting an unknown attribute would block the workflow.

    A query needs no more rights than a worker has, unlike a request for the list of attributes.
    """
    with suppress(RPCError):
        await client.count_workflows(" AND ".join(f"{name} = '-'" for name in _NAMES), rpc_timeout=_TIMEOUT)
        # Search attributes are never encoded, and a team that encodes its payloads may not want scopes in the clear.
        hidden = [SCOPE_ATTRIBUTE] if client.data_converter.payload_codec else []
        runtime.search_attributes = [name for name in _NAMES if name not in hidden]
    return bool(runtime.search_attributes)
