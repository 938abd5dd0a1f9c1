"""Dummy identities for the clouds' real credential chains, from a token service on loopback.

Left alone, those chains probe the clouds' metadata addresses, which no test may reach.
`no_metadata_lookups` turns that off, and `clouds` points each chain at a `TokenService`.
"""

import json
import os
import socket
import threading
import time
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.provider.clouds import aws_secret_of

_CLOUD_VARIABLES = (
    *("AWS_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_", "ANTHROPIC_FOUNDRY_", "BOTO_"),
    *("GOOGLE_", "GEMINI_", "GCE_", "GCLOUD_", "CLOUD_ML_", "CLOUDSDK_"),
)


@pytest.fixture(autouse=True)
def no_metadata_lookups(monkeypatch):
    """Keep the chains from metadata services, and from this machine's own credentials."""
    for name in list(os.environ):
        if name.startswith(_CLOUD_VARIABLES):
            monkeypatch.delenv(name)
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(
            ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull
        ),
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "NO_GCE_CHECK": "true",
        # Google's chain stops at this file, even if it cannot be used.
        "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


class TokenService(ThreadingHTTPServer):
    """Issues a new token for each request, in the form that the asking cloud's SDK expects."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issued = []
        self.lifetime = 3600
        self.status = 200

    def issue(self):
        token = f"dummy-token-{self.server_port}-{len(self.issued)}-of-the-mock"
        self.issued.append(token)
        expiry = int(time.time()) + self.lifetime
        return {
            "access_token": token,
            "token_type": "Bearer",
            "resource": "https://ai.azure.com",
            "expires_in": self.lifetime,
            "expires_on": str(expiry),
            "AccessKeyId": "ASIADUMMY",
            "SecretAccessKey": aws_secret_of("ASIADUMMY"),
            "Token": token,
            "Expiration": datetime.fromtimestamp(expiry, UTC).isoformat(),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        is_open = self.server.status == 200
        body = json.dumps(self.server.issue() if is_open else {"error": "invalid_grant"}).encode()
        self.send_response(self.server.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def clouds(no_metadata_lookups, monkeypatch, tmp_path):
    """Give each cloud's chain a dummy identity, and fail if this process looks up another host."""
    service, strays, look_up = TokenService(), [], socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in (None, "127.0.0.1", "localhost", "::1"):
            strays.append(host)
            raise socket.gaierror(f"A test may not reach {host}")
        return look_up(host, *arguments, **options)

    # Google's SDK reads the address of its token service from the file of a service account.
    (google := tmp_path / "google.json").write_text(json.dumps(_service_account(service.url)))
    settings = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{service.url}/aws",
        "AWS_REGION": "us-east-1",
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": service.url,
        "IDENTITY_ENDPOINT": f"{service.url}/azure",
        "IDENTITY_HEADER": "dummy",
        "GOOGLE_APPLICATION_CREDENTIALS": str(google),
        "MOCK_GEMINI_KEY": "dummy-gemini-key-of-the-mock",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.shutdown()
    assert strays == []


def _service_account(url):
    return {
        "type": "service_account",
        "project_id": "example-project",
        "client_email": "dummy@example.invalid",
        "token_uri": f"{url}/google",
        "private_key": _private_key(),
    }


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()
    ).decode()
