"""The console as an application of its own, whose errors are pages."""

import json

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

from latchwork.api import problems
from latchwork.api.console import agents, inbox, runs, signing_in, steering, trends
from latchwork.api.console.pages import error_page
from latchwork.api.console.protection import SecurityHeaders, require_same_origin
from latchwork.settings import Settings

PATH = "/console"
ROUTERS = [module.router for module in (signing_in, inbox, runs, steering, agents, trends)]


def install(api: FastAPI, settings: Settings) -> None:
    console = FastAPI(openapi_url=None, dependencies=[Depends(require_same_origin)])
    console.state = api.state
    console.state.settings = settings
    for router in ROUTERS:
        console.include_router(router)
    console.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in problems.EXPLAINED:
        console.add_exception_handler(kind, _explain)
    console.add_exception_handler(signing_in.SignedOut, signing_in.ask_to_sign_in)

    for path in ("/", PATH):
        api.add_route(path, _to_inbox, include_in_schema=False)
    api.mount(PATH, SecurityHeaders(console))


async def _to_inbox(request: Request) -> Response:
    return RedirectResponse(f"{request.scope.get('root_path', '')}{PATH}/")


async def _explain(request: Request, error: Exception) -> Response:
    problem = await problems.explain(request, error)
    page = error_page(request, problem.status_code, json.loads(bytes(problem.body))["detail"])
    if seconds := problem.headers.get("Retry-After"):
        page.headers["Retry-After"] = seconds
    return page
