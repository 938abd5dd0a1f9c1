"""Connecting to Temporal."""

from contextlib import suppress

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from latchwork.settings import Settings
from latchwork.workflows.run import AGENT, STATUS

CONVERTER = pydantic_data_converter


class TemporalUnreachable(Exception):
    pass


async def connect(settings: Settings) -> Client:
    config = ClientConfig.load_client_connect_config()
    address = settings.temporal_address or config.get("target_host") or "localhost:7233"
    config["target_host"] = address
    try:
        client = await Client.connect(**config, data_converter=CONVERTER)
    except RuntimeError as error:
        raise TemporalUnreachable(
            f"Cannot connect to Temporal at {address}. Set TEMPORAL_ADDRESS, "
            f"or use `latchwork dev`, which brings its own. ({error})"
        ) from None
    # They may exist already, and on Temporal Cloud only an operator can add them.
    for key in (AGENT, STATUS):
        request = AddSearchAttributesRequest(
            namespace=client.namespace,
            search_attributes={key.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD},
        )
        with suppress(RPCError):
            await client.operator_service.add_search_attributes(request)
    return client
