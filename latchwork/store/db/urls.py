"""Connects to a Postgres URL as hosted services hand them out, which are written for libpq.

asyncpg knows most of libpq's parameters, and sends any other to the server as a setting. This
module deals with the rest, and says which failures to connect no retry can mend.
"""

import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg

CONNECT_SECONDS = 5
"""How long a connection may take, unless the URL has `connect_timeout`."""

# The first three are dealt with here. The others tune libpq, or tell some other client library
# about a pooler, and none of them makes a connection safer.
_LEFT_OUT = re.compile(
    r"connect_timeout|channel_binding|gssencmode"
    r"|keepalives\w*|tcp_user_timeout|fallback_application_name|sslsni|sslcompression"
    r"|pgbouncer|supa|connection_limit|pool_timeout"
)
# PgBouncer gives these refusals the same code as its reports that the server is down.
_POOLER_REFUSALS = re.compile(
    r"authentication failed|no such (database|user)|unsupported startup parameter|SSL required"
)


async def connect(url: str, **options: Any) -> Any:
    """Open a connection.

    Args:
        url: The database's URL.
        **options: Further arguments of `asyncpg.connect`.

    Raises:
        ValueError: The URL cannot work as it is. The message names the parameter at fault.
    """
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    timeout, binding = given.get("connect_timeout", "0"), given.get("channel_binding") == "require"
    if not timeout.isdecimal():
        raise ValueError(f"connect_timeout must be a whole number of seconds, not {timeout!r}.")
    given = _for_asyncpg(given)
    try:
        seconds = int(timeout) or CONNECT_SECONDS
        return await asyncpg.connect(f"{address}?{urlencode(given)}", timeout=seconds, **options)
    except (ssl.SSLCertVerificationError, ConnectionError) as error:
        asks = "channel_binding=require" if binding else f"sslmode={given.get('sslmode')}"
        if isinstance(error, ssl.SSLCertVerificationError):
            raise ValueError(
                f"{asks} checks the server's certificate, which fails: {error.verify_message}. "
                "Give the provider's CA file as sslrootcert, and the host name that it certifies."
            ) from None
        if "rejected SSL upgrade" in str(error):
            raise ValueError(f"{asks} needs TLS, which the server does not offer.") from None
        raise
    except asyncpg.exceptions.ProtocolViolationError as error:
        if _POOLER_REFUSALS.search(str(error)):
            raise ValueError(f"The connection pooler refuses it: {error}") from None
        raise


def _for_asyncpg(given: dict[str, str]) -> dict[str, str]:
    """Return a URL's parameters with those that only libpq knows replaced or left out."""
    if given.get("gssencmode") == "require":
        raise ValueError("gssencmode=require is not supported. Use sslmode=verify-full.")
    kept = {name: value for name, value in given.items() if not _LEFT_OUT.fullmatch(name)}
    # asyncpg has no channel binding, whose purpose is to expose a server in the middle. Checking
    # the server's certificate and name does that too.
    if given.get("channel_binding") == "require" or given.get("sslrootcert") == "system":
        kept = {"sslrootcert": "system", **kept, "sslmode": "verify-full"}
    if kept.get("sslrootcert") == "system":
        kept["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    _require_readable(kept)
    return kept


def _require_readable(given: dict[str, str]) -> None:
    """Check the URL's files, since asyncpg reports a missing one like a socket that is not up."""
    for name in given.keys() & {"sslrootcert", "sslcert", "sslkey", "sslcrl"}:
        try:
            if name == "sslrootcert":
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(given[name])
            else:
                Path(given[name]).read_bytes()
        except OSError as error:
            raise ValueError(f"{name}={given[name]} cannot be read: {error.strerror}") from None
