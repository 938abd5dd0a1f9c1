"""A stand-in for Slack on loopback, which keeps messages and clicks their buttons."""

import json
import time
from urllib.parse import urlencode

import httpx2
from aiohttp import web
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from tests.support.plans import until

TOKEN, SIGNING_SECRET, TEAM = "xoxb-only-for-tests", "a signing secret for tests", "T1"


def text_of(message):
    """Return the text of a message's header and sections."""
    return "\n".join(block["text"]["text"] for block in message["blocks"] if "text" in block)


def buttons_of(message):
    rows = (block["elements"] for block in message["blocks"] if block["type"] == "actions")
    return {button["action_id"]: button for row in rows for button in row}


class MockSlack:
    """`answers` holds responses to give before any others. `before_post` can hold up a post."""

    def __init__(self, api):
        self.messages, self.asides, self.answers = [], [], []
        self.url = self.before_post = None
        self.http = httpx2.AsyncClient(base_url="http://api", transport=httpx2.ASGITransport(api))
        self.app = web.Application()
        self.app.router.add_post("/{method}", self._handle)

    async def showing(self, words):
        """Wait for a message with these words, and return the latest."""
        return (await until(lambda: [it for it in self.messages if words in text_of(it)]))[-1]

    async def click(self, message, action, user, team=TEAM, reason=None, **signing):
        """Click a button, and return what only the user is told, if anything."""
        payload = {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": user, "team_id": team},
            "actions": [buttons_of(message)[action]],
            "state": {"values": {"reason": {"reason": {"value": reason}}}},
            "response_url": f"{self.url}/respond",
        }
        response = await self.send(urlencode({"payload": json.dumps(payload)}), **signing)
        response.raise_for_status()
        return text_of(self.asides.pop()) if self.asides else None

    async def send(self, body, secret=SIGNING_SECRET, age=0):
        sent_at = str(int(time.time() - age))
        signature = SignatureVerifier(secret).generate_signature(timestamp=sent_at, body=body)
        headers = {"X-Slack-Request-Timestamp": sent_at, "X-Slack-Signature": signature}
        return await self.http.post("/slack/actions", content=body, headers=headers)

    async def _handle(self, request):
        method, body = request.match_info["method"], await request.json()
        for block in Block.parse_all(body["blocks"]):
            block.to_dict()  # The SDK checks Slack's limits on lengths here.
        if method == "respond":
            assert (body["response_type"], body["replace_original"]) == ("ephemeral", False)
            self.asides.append(body)
            return web.Response(text="ok")
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        if self.answers:
            return self.answers.pop(0)
        if method == "chat.update":
            self.messages[int(body["ts"])] = body
            return web.json_response({"ok": True})
        assert method == "chat.postMessage"
        if self.before_post:
            await self.before_post()
        self.messages.append(body)
        ts = str(len(self.messages) - 1)
        return web.json_response({"ok": True, "channel": body["channel"], "ts": ts})
