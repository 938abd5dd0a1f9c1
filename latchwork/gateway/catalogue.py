"""Looks up models' prices and context windows in the genai-prices package.

That package is slow to import, so it is loaded on first use.
"""

from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING

from latchwork.gateway.access import url_of
from latchwork.gateway.exchange import Tokens
from latchwork.gateway.model import Model, Price
from latchwork.gateway.providers import provider_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


def cost_of(model: Model, tokens: Tokens | None) -> Decimal | None:
    """Return what one call cost in dollars, or None if its usage or the model's price is unknown.

    Args:
        model: The model. Its own `price` is used if it has one, and otherwise the listed price.
        tokens: The usage of a single call. Do not pass a sum, since rates can depend on a call's
            size.
    """
    if tokens is None:
        return None
    # Compatible servers can report more cached tokens than input tokens.
    cached = min(tokens.cached, tokens.input)
    written = min(tokens.cache_write, tokens.input - cached)
    counts = Tokens(tokens.input, tokens.output, cached, written)
    return _at_price(model.price, counts) if model.price else _at_listed_price(model, counts)


def listed_context_window(model: Model) -> int | None:
    """Return a model's context window in tokens, or None if the catalogue does not list it.

    Args:
        model: The model.
    """
    listing = _listing(model)
    return listing[1].context_window if listing else None


def _at_price(price: Price, tokens: Tokens) -> Decimal:
    return (
        (tokens.input - tokens.cached - tokens.cache_write) * price.input
        + tokens.cached * (price.input if price.cached is None else price.cached)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    ) / 1_000_000


def _at_listed_price(model: Model, tokens: Tokens) -> Decimal | None:
    from genai_prices import Usage, calc_price

    if (listing := _listing(model)) is None:
        return None
    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
    )
    # Settings such as `service_tier` and `speed` select other rates. The catalogue knows them by
    # the same names as the request does.
    context = {name: value for name, value in model.settings.items() if isinstance(value, str)}
    price = calc_price(usage, model.name, provider_id=listing[0].id, price_context=context)
    return price.total_price * provider_of(model).price_factor(model)


def _listing(model: Model) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    catalogue = get_snapshot()
    provider = catalogue.find_provider(None, provider_of(model).catalogue_id, None)
    # An unlisted host is assumed to be a proxy for the provider that the spec names.
    if not model.cloud:
        with suppress(LookupError):
            provider = catalogue.find_provider(None, None, url_of(model))
    with suppress(LookupError):
        return catalogue.find_provider_model(model.name, provider, None, None)
    return None
