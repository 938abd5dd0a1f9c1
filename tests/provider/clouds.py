"""Where Gemini and the clouds serve each API, and which credentials they accept there."""

import hashlib
import hmac
import os
import re
from urllib.parse import quote, unquote

from tests.provider.received import Received

_VERTEX = r"/v1(?:beta1)?/projects/[\w-]+/locations/[\w-]+/publishers"
_GENERATE = r"models/(?P<model>[^/:]+):(generateContent|streamGenerateContent\?alt=sse)"
_DATED = r"\?api-version=\d{4}-[\w-]+"

ROUTES = {
    "gemini": ("gemini", "gemini-3.8-flash", rf"/v1beta/{_GENERATE}"),
    "vertex-gemini": ("gemini", "gemini-3.8-flash", rf"{_VERTEX}/google/{_GENERATE}"),
    "vertex-messages": (
        "messages",
        "claude-sonnet-5-5",
        rf"{_VERTEX}/anthropic/models/(?P<model>[^/:]+):(rawPredict|streamRawPredict)",
    ),
    "bedrock-invoke": (
        "messages",
        "us.anthropic.claude-sonnet-5-5",
        r"/model/(?P<model>[^/]+)/invoke(-with-response-stream)?",
    ),
    "bedrock-mantle": ("messages", "anthropic.claude-sonnet-5-5", "/anthropic/v1/messages"),
    "bedrock-responses": ("responses", "openai.gpt-6.2-sol", "/openai/v1/responses"),
    "azure-messages": ("messages", "claude-sonnet-5-5", "/anthropic/v1/messages"),
    "azure-responses": ("responses", "gpt-6.2-sol", rf"/openai/(v1/responses|responses{_DATED})"),
    "azure-chat": (
        "chat",
        "Llama-4-Maverick",
        rf"/openai/(v1/chat/completions|deployments/[^/]+/chat/completions{_DATED})",
    ),
}
"""Each way to a model: its API, a model that is served there, and the pattern of its paths."""

_SIGNED = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
)


def alias_fields(route):
    sealed = os.environ.get("AWS_EC2_METADATA_DISABLED") and os.environ.get("MOCK_GEMINI_KEY")
    assert sealed, "A test that names a cloud needs the fixture `clouds`."
    fields = {"provider": route.partition("-")[0], "model": ROUTES[route][1]}
    return fields | ({"api_key_env": "MOCK_GEMINI_KEY"} if route == "gemini" else {})


def routed(path, headers, body):
    """Return the request, or None if no cloud has its path."""
    # Azure and Bedrock share two paths, so the form of the model's id tells them apart.
    other = "azure" if re.match(rb'{"model":"([a-z]+\.)?(anthropic|openai)\.', body) else "bedrock-"
    for route, (api, _, pattern) in ROUTES.items():
        is_shared = "<model>" not in pattern
        if (match := re.fullmatch(pattern, path)) and not (is_shared and route.startswith(other)):
            named = match.groupdict().get("model")
            return Received(api, body, headers, path, route, named and unquote(named))
    return None


def denial_of(request):
    """Return why a cloud would answer this request with a 401, or None if it would not."""
    cloud, headers = request.route.partition("-")[0], request.headers
    key_header = {
        "gemini": "x-goog-api-key",
        "vertex": "x-goog-api-key",
        "azure": "x-api-key" if request.api == "messages" else "api-key",
    }.get(cloud)
    sent = headers.keys() & {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
    if not cloud or sent == {key_header}:
        return None
    if sent != {"authorization"}:
        return f"Send one credential, and not {sorted(sent)}."
    if cloud == "bedrock" and (signed := _SIGNED.fullmatch(headers["authorization"])):
        return _signature_fault(request, *signed.groups())
    return None if re.fullmatch(r"Bearer (?!none$)\S+", headers["authorization"]) else "No token."


def aws_secret_of(key_id):
    return f"secret-half-of-{key_id.lower()}-dummy"


def _signature_fault(request, key_id, scope, names, signature):
    """Check a request's Signature Version 4, as it arrived."""
    is_mantle = request.model.startswith(("anthropic.", "openai.")) and not request.named
    if scope.split("/")[2] != ("bedrock-mantle" if is_mantle else "bedrock"):
        return "Credential should be scoped to correct service."
    lines = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.path), "", lines, names, request.sha256])
    hashed = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{aws_secret_of(key_id)}".encode()
    for text in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{hashed}",
    ):
        key = hmac.digest(key, text.encode(), "sha256")
    return None if key.hex() == signature else f"The signature does not match: {canonical}"
