"""Connecting to Temporal, with the `TEMPORAL_*` variables and profiles that its SDK defines.

This module also says how payloads are encoded, and explains each failure to connect.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
)
from temporalio.envconfig import ClientConfig
from temporalio.service import KeepAliveConfig, RPCError, RPCStatusCode

from latchwork.machine.events import MachineEvent
from latchwork.settings import Settings
from latchwork.store.db.database import Database
from latchwork.store.recovery import restores
from latchwork.workflows.run import AGENT, STATUS


class _JsonConverter(PydanticJSONPlainPayloadConverter):
    def to_payload(self, value: Any) -> Payload | None:
        # Most fields of an event are None. Leaving them out keeps the history small.
        data = to_json(value, exclude_none=isinstance(value, MachineEvent))
        return Payload(metadata={"encoding": self.encoding.encode()}, data=data)


# Temporal creates a `_Converter` for each workflow. They share this part, so that each type's
# validator is built only once.
_JSON = _JsonConverter()


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), _JSON)


CONVERTER = DataConverter(payload_converter_class=_Converter)


CONNECT_SECONDS = 10
RPC_TIMEOUT = timedelta(seconds=5)
KEEP_ALIVE = KeepAliveConfig(interval_millis=10_000, timeout_millis=2_000)
"""A connection that has been silent for the interval is pinged, and replaced if it stays silent.

Long polls are sent again on the new one. The interval cannot be shorter: Temporal's server hangs up
on an idle client that pings more often than every 10 s.
"""

_DENIED = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_DENIED_NAMES = ("Unauthenticated", "PermissionDenied")


class TemporalUnreachable(Exception):
    """Latchwork cannot connect to Temporal. The message says what to check."""


class TemporalMisconfigured(TemporalUnreachable):
    """The connection failed because of a setting, so trying again will not help."""


async def connect(settings: Settings, database: Database | None = None) -> Client:
    """Connect to Temporal, and make sure that the namespace has Latchwork's search attributes.

    Args:
        settings: The settings, whose `temporal_address` overrides the SDK's own.
        database: If this is given, the namespace must be the one that holds its workflows. In any
            other, every open run would seem to have lost its workflow. A new database adopts the
            first namespace that it is used with.

    Raises:
        TemporalMisconfigured: The namespace, the credentials or another setting is wrong.
        TemporalUnreachable: The server does not answer.
    """
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise TemporalMisconfigured(f"The TEMPORAL_* settings cannot be used: {error}") from None
    address = settings.temporal_address or config.get("target_host") or "localhost:7233"
    config["target_host"] = address
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            client = await Client.connect(
                **config, data_converter=CONVERTER, keep_alive_config=KEEP_ALIVE
            )
            namespace_id = await ping(client, CONNECT_SECONDS)
            await _require_search_attributes(client)
    except (RuntimeError, RPCError, TimeoutError, ValueError) as error:
        raise _explain(error, address, config.get("namespace", "default")) from None
    if database and not await restores.adopt_namespace(database.pool, namespace_id):
        raise TemporalMisconfigured(
            f"This database's workflows are not in the namespace {client.namespace!r} at "
            f"{address}. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. If Temporal was replaced, "
            "run `latchwork restored --nothing-lost`."
        )
    return client


async def ping(client: Client, seconds: float) -> str:
    """Check that Temporal works, and return the id of the client's namespace.

    This describes the namespace, because gRPC's health check would pass with a wrong key, or while
    Temporal has lost its own database.

    Args:
        client: The client.
        seconds: How long to wait for the answer.

    Raises:
        RPCError: Temporal refuses or does not answer.
    """
    request = DescribeNamespaceRequest(namespace=client.namespace)
    limit = timedelta(seconds=seconds)
    described = await client.workflow_service.describe_namespace(request, timeout=limit)
    return described.namespace_info.id


@contextmanager
def ignoring_not_found() -> Iterator[None]:
    """Leave the block quietly if Temporal answers that the workflow or schedule does not exist."""
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise


async def _require_search_attributes(client: Client) -> None:
    for name in (AGENT.name, STATUS.name):
        wanted = {name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
        try:
            await client.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=client.namespace, search_attributes=wanted)
            )
        except RPCError as error:  # On Temporal Cloud only an operator can add them.
            if error.status is not RPCStatusCode.ALREADY_EXISTS and not await _can_search(
                client, name
            ):
                raise TemporalMisconfigured(
                    f"Add the Keyword search attributes {AGENT.name} and {STATUS.name} to the "
                    f"Temporal namespace {client.namespace!r}. Latchwork may not: {error}"
                ) from None


async def _can_search(client: Client, attribute: str) -> bool:
    try:
        await client.count_workflows(f"{attribute} = 'none'")
    except RPCError as error:
        if error.status is RPCStatusCode.INVALID_ARGUMENT:
            return False
        raise
    return True


def _explain(error: Exception, address: str, namespace: str) -> TemporalUnreachable:
    status = error.status if isinstance(error, RPCError) else None
    if status is RPCStatusCode.NOT_FOUND:
        return TemporalMisconfigured(
            f"Temporal at {address} has no namespace {namespace!r}. "
            "Create it, or set TEMPORAL_NAMESPACE."
        )
    # When the SDK's first call fails, the status appears only in the error's text.
    if status in _DENIED or any(f"code: {c}" in str(error) for c in _DENIED_NAMES):
        return TemporalMisconfigured(
            f"Temporal at {address} denies access to the namespace {namespace!r}. "
            "Check TEMPORAL_API_KEY, or the client certificate, and TEMPORAL_NAMESPACE."
        )
    kind = TemporalMisconfigured if isinstance(error, ValueError) else TemporalUnreachable
    return kind(
        f"Cannot connect to Temporal at {address}. Set TEMPORAL_ADDRESS, or use `latchwork dev`, "
        f"which brings its own. ({str(error) or 'It does not answer.'})"
    )
