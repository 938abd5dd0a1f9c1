"""Receives the clicks on the Approve and Reject buttons that `webhooks/slack_app.py` posts.

Anyone who sees a button can click it. Slack's signature proves who did, and that user's principal
then decides through the same function as over REST. The message is not changed here: the decision's
webhook event does that, as it does for a decision made anywhere else.
"""

import logging
from typing import Any, Literal
from urllib.parse import parse_qs

import aiohttp
from fastapi import APIRouter, BackgroundTasks, HTTPException, Request, Response
from pydantic import BaseModel, Field, ValidationError
from slack_sdk.signature import SignatureVerifier
from slack_sdk.webhook.async_client import AsyncWebhookClient

from latchwork.api import problems
from latchwork.api.backend import backend_of
from latchwork.settings import Settings
from latchwork.store.auth import slack_users, tenants
from latchwork.store.db import tenancy
from latchwork.store.errors import NotFound, RequestError
from latchwork.store.rows import ApprovalStatus
from latchwork.store.runs import approvals
from latchwork.webhooks import formats

log = logging.getLogger(__name__)

_VERDICTS = {"approve": ApprovalStatus.APPROVED, "reject": ApprovalStatus.REJECTED}
_ID = r"^\w{1,100}$"


class _SlackAccount(BaseModel):
    id: str = Field(pattern=_ID)
    team_id: str | None = Field(None, pattern=_ID)


class _Button(BaseModel):
    action_id: str
    value: str = Field("", pattern=r"^\w{0,100}$")


class _Click(BaseModel):
    """The parts of Slack's `block_actions` payload that are read."""

    type: Literal["block_actions"]
    user: _SlackAccount
    team: _SlackAccount | None = None
    actions: list[_Button] = Field(min_length=1)
    state: dict[str, dict[str, dict[str, dict[str, Any]]]] = {}
    response_url: str | None = None

    @property
    def workspace(self) -> str:
        # In a shared channel, `team` is the app's workspace, and the user can be from another.
        return self.user.team_id or (self.team.id if self.team else "")

    @property
    def reason(self) -> str | None:
        typed = self.state.get("values", {}).get("reason", {}).get("reason", {}).get("value")
        return str(typed or "").strip()[:4000] or None


def router(settings: Settings) -> APIRouter:
    """Return the route at which Slack reports clicks.

    Args:
        settings: The API's settings, which have the Slack app's signing secret.
    """
    routes = APIRouter(include_in_schema=False)
    verifier = SignatureVerifier((settings.slack_signing_secret or "").strip())

    @routes.post("/slack/actions")
    async def slack_action(request: Request, afterwards: BackgroundTasks) -> Response:
        if not verifier.is_valid_request(body := await request.body(), request.headers):
            raise HTTPException(401, "Slack's signature is missing, wrong or over 5 minutes old.")
        try:
            click = _Click.model_validate_json(parse_qs(body.decode()).get("payload", [""])[0])
        except ValidationError:
            raise HTTPException(400, "This is not a click on a button of an approval.") from None
        # Slack ignores this response's body, and wants it within 3 seconds.
        if (refusal := await _decide(request, click, settings)) and click.response_url:
            afterwards.add_task(_tell_user, click.response_url, refusal)
        return Response()

    return routes


async def _decide(request: Request, click: _Click, settings: Settings) -> str | None:
    """Record a click's decision, and return None or else why it was turned down."""
    button, backend = click.actions[0], await backend_of(request)
    if (verdict := _VERDICTS.get(button.action_id)) is None:
        return None
    tenancy.enter(await tenants.owner_of(backend.pool, button.value))
    try:
        principal = await slack_users.principal_of(
            backend.pool, click.workspace, click.user.id, settings.claims_seconds
        )
        request.app.state.throttle.admit(principal.id)
        run_id = await approvals.decide(
            backend.database, principal, button.value, verdict, reason=click.reason
        )
    except NotFound:
        return "You do not have the permission to decide this approval, or it no longer exists."
    except (RequestError, HTTPException) as error:
        return problems.describe(error)[0].detail
    backend.dispatcher.deliver_soon(run_id)
    return None


async def _tell_user(response_url: str, text: str) -> None:
    """Show a message to the person who clicked, and to nobody else."""
    try:
        await AsyncWebhookClient(response_url).send_dict(formats.slack_aside(text))
    except (aiohttp.ClientError, TimeoutError) as error:
        log.warning("Cannot tell a Slack user why their click failed: %s", type(error).__name__)
