"""Which addresses a tenant's URL may lead to.

Only this file's own loopback servers are connected to. Other addresses are judged as values, and no
name is really looked up.
"""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from latchwork.store.errors import Invalid
from latchwork.webhooks import addresses
from tests.webhooks.conftest import Receiver

PUBLIC = "8.8.8.8 ::ffff:8.8.8.8 64:ff9b::808:808 2606:4700::1"
PRIVATE = """127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 198.18.0.1 ::1 fc00::1
    fec0::1 ::ffff:127.0.0.1 ::ffff:a00:1 ::127.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::1
    2002:a00:1::1 2001::1"""
NEVER = """0.0.0.0 0.1.2.3 :: 169.254.1.1 ::ffff:169.254.1.1 64:ff9b::a9fe:101 fe80::1 fe80::1%1
    224.0.0.1 255.255.255.255 ff02::1"""


@pytest.mark.parametrize(
    ("listed", "expected"),
    [(PUBLIC, (True, True)), (PRIVATE, (False, True)), (NEVER, (False, False))],
    ids=["public", "private", "never"],
)
def test_an_address_is_judged_by_where_it_leads(listed, expected):
    judged = {
        each: tuple(addresses.is_allowed(each, allow_private=it) for it in (False, True))
        for each in listed.split()
    }
    assert judged == dict.fromkeys(judged, expected)


async def refusal(url):
    with pytest.raises(Invalid) as raised:
        await addresses.resolve(url, allow_private=False)
    return str(raised.value)


async def test_every_way_to_name_the_inside_gets_the_answer_that_an_unknown_host_gets(names):
    names |= {"inside.test": ["10.0.0.1"], "mixed.test": ["8.8.8.8", "127.0.0.1"]}
    unknown = await refusal("https://unknown.test/")
    for host in (
        *("inside.test", "mixed.test", "127.0.0.1", "127.1", "2130706433", "0x7f000001", "0"),
        *("0x7f.1", "017700000001", "[::1]", "[::ffff:7f00:1]", "[::]", "a" * 300),
    ):
        for scheme in ("http", "https"):
            assert await refusal(f"{scheme}://{host}/") == unknown, host


async def test_a_malformed_url_is_refused_with_its_cause(names):
    names["public.test"] = ["8.8.8.8"]
    assert await addresses.resolve("https://public.test/a?b", allow_private=False) == ["8.8.8.8"]
    assert "password" in await refusal("https://me:secret@public.test/")
    for url in (
        *("", "http://public.test", "file:///etc/hosts", "https://", "https://public.test/a b"),
        *("https://public.test:99999", "https://public.test:-1", "https://public.test/\0"),
        *("https://[::1", "https://xn--/", "https://public.test/\ud800"),
    ):
        assert "URL" in await refusal(url), url


def post(url, tls=None, allow_private=True):
    tls = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return addresses.post(url, "{}", {}, allow_private=allow_private, tls=tls)


async def test_a_request_goes_to_the_judged_address_and_nowhere_else(receiver, names, monkeypatch):
    # The receiver stands in for the proxy too, which would be sent the whole URL as the path.
    for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, receiver.url)
    for variable in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
    names["hooks.test"] = ["127.0.0.1"]
    url = receiver.url.replace("127.0.0.1", "hooks.test")
    receiver.replies = [(307, {"location": f"{receiver.url}/inside", "set-cookie": "a=b"})]

    with pytest.raises(Invalid):
        await post(url, allow_private=False)
    assert [(await post(f"{url}/{path}")).status_code for path in "ab"] == [307, 204]

    assert [each.path for each in receiver.received] == ["/a", "/b"]
    assert receiver.received[1].headers["host"] == url.removeprefix("http://")
    assert "cookie" not in receiver.received[1].headers


async def test_the_certificate_must_be_for_the_urls_host(names, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=hooks.test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("hooks.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (file := tmp_path / "server.pem").write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    serving, trusting = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(cafile=file),
    )
    serving.load_cert_chain(file)
    names |= {"hooks.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
    async with await asyncio.start_server(Receiver().handle, "127.0.0.1", 0, ssl=serving) as server:
        port = server.sockets[0].getsockname()[1]
        assert (await post(f"https://hooks.test:{port}", trusting)).status_code == 204
        with pytest.raises(httpx2.ConnectError, match="mismatch"):
            await post(f"https://other.test:{port}", trusting)
