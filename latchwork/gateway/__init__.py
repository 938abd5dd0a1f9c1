"""The gateway: every call to a model goes through it, and only it imports the providers' SDKs.

A model call has three steps:

1. `resolve` turns a *spec*, such as "openai:NAME" or an alias from latchwork.toml, into a `Model`.
   A run *pins* that `Model`: it stores it, and keeps it whatever the configuration becomes.
2. `render` turns a `Request` into the bytes of an HTTP body. The same request always gives the same
   bytes, so a step needs to store only their hash and can still be rebuilt.
3. `Gateway.send` makes one *attempt*, and returns a `Reply` or raises a `ModelError`. It never
   retries or sleeps: `retries` tells the caller which model to try next, and when.

Start with `exchange`, and then `sending`.

| module | job |
|---|---|
| `exchange` | Defines requests, replies and errors, in a form that is the same for all APIs. |
| `model`, `config` | Define a `Model`, and build one from a spec. |
| `support` | Lists which API and which features each provider's models have. |
| `catalogue` | Looks up prices and context windows. |
| `apis/` | Writes each API's requests and reads its replies. |
| `sending` | Makes one attempt. |
| `providers/` | Says how each provider is addressed and authenticated, whatever its API. |
| `credentials`, `accounts` | Define credentials, and ask the application for a tenant's own. |
| `access`, `clients` | Find an attempt's URL and credentials, and post through an SDK. |
| `hiding` | Removes the key from whatever a server sends back. |
| `failures`, `retries` | Classify a failed attempt, and plan the next one. |
| `checking` | Tries each feature of a model, for `latchwork models check`. |
| `embedding`, `embedding_local` | Turn texts into vectors, at an endpoint or in this process. |
"""

from latchwork.config import ConfigError
from latchwork.gateway.accounts import Account
from latchwork.gateway.apis import render
from latchwork.gateway.catalogue import cost_of
from latchwork.gateway.config import resolve
from latchwork.gateway.credentials import ModelCredentials
from latchwork.gateway.embedding import Embeddings, resolve_embedder
from latchwork.gateway.exchange import (
    ModelError,
    RejectedContent,
    Reply,
    ReplyOutcome,
    Request,
    Tokens,
)
from latchwork.gateway.model import SCRIPTED, Model, Price
from latchwork.gateway.retries import delay_after, failures_after, model_for
from latchwork.gateway.sending import Gateway

__all__ = [
    "SCRIPTED",
    "Account",
    "ConfigError",
    "Embeddings",
    "Gateway",
    "Model",
    "ModelCredentials",
    "ModelError",
    "Price",
    "RejectedContent",
    "Reply",
    "ReplyOutcome",
    "Request",
    "Tokens",
    "cost_of",
    "delay_after",
    "failures_after",
    "model_for",
    "render",
    "resolve",
    "resolve_embedder",
]
