"""The web application. One middleware authenticates every request, so no route can be added without it."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from karhutla_dq.console import api, checkpoint_pages, control_pages, pages, report_pages, signing_pages
from karhutla_dq.console.dagster import Dagster
from karhutla_dq.console.rendering import HEADERS, page
from karhutla_dq.console.visitor import BrowserSessions, had_session
from karhutla_dq.errors import DataError, KarhutlaError, Refused, Status, log_fault
from karhutla_dq.project.project import Project
from karhutla_dq.strict import InvalidValue, explain, plain_cause

ROUTERS = (
    api.router,
    pages.router,
    report_pages.router,
    signing_pages.router,
    control_pages.router,
    checkpoint_pages.router,
)

_CODES = {
    Status.UNAUTHENTICATED: 401,
    Status.PERMISSION_DENIED: 403,
    Status.NOT_FOUND: 404,
    Status.FAILED_PRECONDITION: 409,
    Status.INVALID_ARGUMENT: 422,
    Status.RESOURCE_EXHAUSTED: 429,
}


def create_app(project: Project, dagster_url: str | None, more_hosts: Sequence[str] = ()) -> FastAPI:
    # FastAPI's own reference pages load their scripts from a CDN.
    app = FastAPI(
        title="karhutla-dq",
        max_body_size=2**20,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        version=version("karhutla-dq"),
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
    )
    sessions = BrowserSessions(project, Dagster(project, dagster_url))
    hosts = {"127.0.0.1", "localhost", *map(str.lower, more_hosts)}

    async def guarded(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        # Or a site could point its own name at this address, and so count as the console's origin.
        if request.headers.get("host", "").lower().partition(":")[0] not in hosts:
            return PlainTextResponse("The console does not answer to this host's name. See --allow-host.", 400)
        request.state.visit = visit = await run_in_threadpool(sessions.identify, request)
        with visit.warehouse:
            return await proceed(request)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = await guarded(request, proceed)
        except Exception as error:
            response = _refusal(request, error)
        response.headers.update(HEADERS)
        return response

    app.add_exception_handler(HTTPException, _refusal)
    app.add_exception_handler(RequestValidationError, _refusal)
    app.post("/api/session", include_in_schema=False)(sessions.sign_in)
    app.delete("/api/session", include_in_schema=False, status_code=204)(sessions.sign_out)
    for router in ROUTERS:
        app.include_router(router)
    return app


def _refusal(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            code, message = _CODES.get(error.status, 503), error.reason
        case KarhutlaError():
            code, message = 503 if isinstance(error, DataError) else 422, str(error)
        case HTTPException():
            code, message = error.status_code, error.detail
        case RequestValidationError():
            places = [InvalidValue(tuple(each["loc"][1:] or each["loc"]), plain_cause(each)) for each in error.errors()]
            code, message = 422, "; ".join(map(str, places[:3]))
        case ValidationError():  # The visitor's text does not fit a request to the warehouse.
            code, message = 422, explain(error)
        case _:
            log_fault("the console failed", error)
            code, message = 500, "The console failed. Its terminal shows the place."
    message = message.encode(errors="replace").decode()
    if request.scope["path"].startswith(("/api/", "/openapi.json")):
        response: Response = JSONResponse({"detail": message}, code)
    else:
        template = "sign_in" if code == 401 else "refusal"
        response = page(request, template, code, code=code, message=message, had_session=had_session(request))
    if code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
