"""Keeps the URLs that tenants supply from leading into the installation's own network.

A URL's text proves nothing, since a name can point anywhere and a number can be written in many
ways. So its host is looked up, and the resulting addresses are judged. That happens when the URL is
saved, and again for each request, which is then sent to one of those very addresses. A name that
changes its answer in between (DNS rebinding) therefore gains nothing.
"""

import asyncio
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from latchwork.store.errors import Invalid
from latchwork.webhooks.config import check_address

LOOKUP_SECONDS = 5
CONNECT_SECONDS = 4
"""How long to wait for one of a host's addresses before trying the next."""

# These are refused even where private addresses are allowed. They are the unspecified, link-local
# and multicast addresses, and those at which clouds hand out a machine's credentials.
_NEVER = [
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/128", "fe80::/10", "ff00::/8"),
        *("100.100.100.200", "168.63.129.16", "192.0.0.0/24", "fd00:ec2::/32", "fd20:ce::254"),
    )
]
# An address in these networks stands for the IPv4 address in its last 32 bits.
_IPV4_MAPPED, _NAT64 = ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")

# A lookup cannot be cancelled, and a tenant's name server can be slow. In the event loop's own few
# threads it would hold up every other lookup. These threads are started only as they are needed.
_lookups = ThreadPoolExecutor(500, "latchwork-lookup")


def is_allowed(address: str, *, allow_private: bool) -> bool:
    """Return whether a tenant's events may be sent to an IP address.

    Args:
        address: An IPv4 or IPv6 address.
        allow_private: Whether the installation's admin has allowed private and loopback addresses.
    """
    ip = ip_address(address)
    if ip in _IPV4_MAPPED or ip in _NAT64:
        ip = IPv4Address(ip.packed[-4:])
    if any(ip in network for network in _NEVER):
        return False
    # Python counts as global some IPv6 addresses that are site-local or tunnel to an IPv4 address.
    is_special = isinstance(ip, IPv6Address) and (ip not in _GLOBAL_UNICAST or ip.sixtofour)
    return allow_private or (ip.is_global and not is_special)


async def resolve(url: str, *, allow_private: bool) -> list[str]:
    """Return the IP addresses to which a tenant's URL leads, if all of them are allowed.

    Args:
        url: The URL.
        allow_private: Whether the installation's admin has allowed private and loopback addresses.

    Raises:
        Invalid: The URL is malformed or not allowed. A host that is private and one that does not
            exist get the same message, so that nobody can find out which internal names exist.
    """
    try:
        parsed = httpx2.URL(check_address(url))
    except ValueError:
        raise Invalid("The URL must start with https://, and hold no spaces.") from None
    if parsed.userinfo:
        raise Invalid("The URL cannot hold a user or a password. Check the signature instead.")
    found: list[str] = []
    with suppress(OSError, ValueError):
        async with asyncio.timeout(LOOKUP_SECONDS):
            loop = asyncio.get_running_loop()
            found = await loop.run_in_executor(_lookups, _look_up, parsed.raw_host)
    if not (found and all(is_allowed(each, allow_private=allow_private) for each in found)):
        raise Invalid(
            "The URL's host is unknown, or has an address that no endpoint may have."
            if allow_private
            else "The URL's host is unknown, or is not on the public internet. "
            "Only an admin of the default tenant can allow a private address."
        )
    if parsed.scheme != "https" and not allow_private:
        raise Invalid("The URL must start with https://.")
    return found


async def post(
    url: str, body: str, headers: dict[str, str], *, allow_private: bool, tls: ssl.SSLContext
) -> httpx2.Response:
    """Post to a tenant's URL, and return the response with its body unread.

    Each request has a transport of its own and no client. So it uses no proxy from the environment,
    follows no redirect, and shares no connection or cookie with another tenant's request.

    Args:
        url: The URL.
        body: The request's body.
        headers: Its headers.
        allow_private: Whether the installation's admin has allowed private and loopback addresses.
        tls: What checks the receiver's certificate, which must be for the host in the URL.

    Raises:
        Invalid: As for `resolve`. No connection was made.
        httpx2.HTTPError: The request failed.
    """
    *others, last = await resolve(url, allow_private=allow_private)
    named = httpx2.URL(url)

    async def post_to(address: str, connect_seconds: float | None) -> httpx2.Response:
        request = httpx2.Request(
            "POST",
            named.copy_with(host=address),
            content=body,
            headers=headers | {"host": named.netloc.decode()},
            extensions={
                "sni_hostname": named.raw_host.decode(),
                "timeout": {"connect": connect_seconds},
            },
        )
        async with httpx2.AsyncHTTPTransport(verify=tls) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
            return response

    for address in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await post_to(address, CONNECT_SECONDS)
    return await post_to(last, None)


def _look_up(host: bytes) -> list[str]:
    answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in answers))
