"""Serves the interactive description of the API at `/docs`, with an example of each request.

Swagger UI's script and styles come from the package `fastapi-swagger`, and not from a CDN, so the
page works without internet access.
"""

from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.staticfiles import StaticFiles

_REQUEST = "Order 10482 arrived broken. Please refund it."
_RUN = {"agent": "refunds", "input": _REQUEST, "user": "customer-17"}

EXAMPLES: dict[str, dict[str, dict[str, Any]]] = {
    "start_run": {
        "Start a run": _RUN,
        "Continue a conversation, with a ceiling": _RUN
        | {"thread": "ticket-5521", "budget": {"cost": 0.5}, "metadata": {"channel": "email"}},
        "Rehearse it": _RUN | {"dry_run": True},
    },
    "resume_run": {
        "Raise a ceiling": {"budget": {"steps": 50}},
        "Say what happened to a call": {"outcomes": {"3.0": {"happened": True, "result": "Paid."}}},
    },
    "send_message": {
        "Send a message": {"text": "Use the customer's new address."},
        "Answer a question": {"text": "It is order 10482.", "question": "1.0"},
    },
    "chat_over_ag_ui": {
        "Say something": {
            "threadId": "ticket-5521",
            "runId": "1",
            "messages": [{"id": "1", "role": "user", "content": _REQUEST}],
        }
    },
    "approve": {
        "Approve it as it is": {},
        "Approve it with an edit": {
            "arguments": {"order": "10482", "amount": "210.00"},
            "reason": "Only one of the two items was broken.",
        },
    },
    "reject": {"Reject it": {"reason": "The bank has already reversed this charge."}},
    "fork_run": {"Try another message": {"step": 1, "message": "Order 10482 never arrived."}},
    "erase": {"Preview the erasure of a user": {"user": "customer-17", "preview": True}},
    "create_schedule": {
        "Every Monday morning": {
            "name": "weekly-report",
            "cron": "0 9 * * MON",
            "time_zone": "Europe/Berlin",
            "run": {"agent": "reports", "input": "Summarise last week's refunds."},
        }
    },
    "cancel_runs": {"Preview": {"status": "waiting", "agent": "refunds", "preview": True}},
    "resume_runs": {"After a restore": {"reason": "restored"}},
    "send_callback": {
        "A result": {"name": "settled:7f3a", "data": {"receipt": "R-2210"}},
        "Nothing happened": {"name": "settled:7f3a", "error": "The account is closed."},
    },
    "end_wait": {"One call's wait": {"call": "3.0"}, "All of the run's waits": {}},
    "make_call": {
        "Call a tool": {"tool": "pay", "arguments": {"invoice": "INV-1"}, "thread": "ticket-5521"}
    },
    "create_tenant": {"Create a tenant": {"name": "acme", "monthly_cap": "500"}},
    "set_tenant_caps": {"Cap its spending": {"daily_cap": "50", "monthly_cap": "500"}},
    "create_key": {"A key for an approver": {"name": "ann", "permissions": ["approve"]}},
    "rotate_key": {"Keep the old key for an hour": {"overlap": 3600}},
}
"""Request bodies, by the name of their route's function and then by what each does.

Without one, Swagger UI makes up a body from the schema, with every field and meaningless values.
"""

_COMMON = {"agent": "refunds", "tenant": "default", "created_at": "2027-03-31T09:30:00Z"}
RESPONSES: dict[str, dict[str, Any]] = {
    "Run": {
        "id": "run_5c0e7d21a9b34f68d1e2",
        **_COMMON,
        **_RUN,
        "principal": "backend",
        "status": "succeeded",
        "output": "I have refunded $420 for order 10482.",
        "usage": {"steps": 3, "tool_calls": 2, "tokens": 2140, "cost": 0.012, "seconds": 4.1},
        "open_calls": [],
    },
    "Approval": {
        "id": "apr_9c5475312bf9d81dfd18",
        **_COMMON,
        "run": "run_5c0e7d21a9b34f68d1e2",
        "status": "pending",
        "summary": "Refund $420 for order 10482",
        "tool": "start_refund",
        "arguments": {"order": "10482", "amount": "420.00"},
        "facts": {"paid": "420.00", "refunded": "0.00"},
        "permission": "approve",
        "expires_at": "2027-04-07T09:30:00Z",
    },
}
"""The main fields of the objects that most routes return, by the name of their schema."""


def install(app: FastAPI) -> None:
    """Add `/docs` to an app, and the examples to its OpenAPI document.

    Args:
        app: The REST API, made with `docs_url=None`.
    """
    describe = app.openapi

    def describe_with_examples() -> dict[str, Any]:
        document = describe()
        for operation in (it for path in document["paths"].values() for it in path.values()):
            if examples := EXAMPLES.get(operation["operationId"]):
                body = operation["requestBody"]["content"]["application/json"]
                body["examples"] = {title: {"value": value} for title, value in examples.items()}
        for name, example in RESPONSES.items():
            document["components"]["schemas"][name]["examples"] = [example]
        return document

    app.openapi = describe_with_examples  # type: ignore[method-assign]
    app.add_route("/docs", _page, include_in_schema=False)
    app.mount("/docs/assets", StaticFiles(packages=[("fastapi_swagger", "resources")]))


async def _page(request: Request) -> Response:
    root = quote(request.scope.get("root_path", "").rstrip("/"))
    return get_swagger_ui_html(
        title="Latchwork API",
        openapi_url=f"{root}/openapi.json",
        swagger_js_url=f"{root}/docs/assets/swagger-ui-bundle.js",
        swagger_css_url=f"{root}/docs/assets/swagger-ui.css",
        swagger_favicon_url=f"{root}/console/static/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
