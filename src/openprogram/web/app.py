"""The routes, and the one way in which a page or an action becomes a response."""

from pathlib import Path
from urllib.parse import parse_qsl, quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from openprogram.core.advice import advice_of
from openprogram.errors import JournalError, OpenProgramError
from openprogram.web.guard import FILE_POLICY, Guard
from openprogram.web.rendering import Renderer
from openprogram.web.routes import ACTIONS, PAGES, Handler
from openprogram.web.visit import Download, NotFound, Notice, Redirect, Site, Visit

MAX_FORM_BYTES = 4 * 2**20


def build_app(site: Site) -> ASGIApp:
    renderer = Renderer(site)

    def answer(handler: Handler, values: ImmutableMultiDict[str, str], path: dict[str, str]) -> Response:
        try:
            with site.journal() as journal:
                result = handler(Visit(site, journal, values), **path)
        except OpenProgramError as error:
            status = _status_code(error)
            cause = advice_of(error).cause or str(error)  # without advice that is meant for the command line
            return renderer.notice(Notice("bad", "Not found" if status == 404 else "Refused", (cause,)), status)
        if isinstance(result, Download):
            attachment = f"attachment; filename*=UTF-8''{quote(result.name, safe='', errors='replace')}"
            headers = {"Content-Disposition": attachment, "Content-Security-Policy": FILE_POLICY}
            return Response(result.content, 200, headers, result.media_type)
        if isinstance(result, Redirect):
            return RedirectResponse(result.address, 303)
        if isinstance(result, Notice):
            return renderer.notice(result, 200 if result.tone == "good" else 409)
        return renderer.page(result)

    def route(path: str, handler: Handler, method: str) -> Route:
        async def endpoint(request: Request) -> Response:
            values = await _read_form(request) if method == "POST" else request.query_params
            if values is None:
                limit = f"A form may hold {MAX_FORM_BYTES >> 20} MiB. Put the material in a file, and name that"
                return renderer.notice(Notice("bad", "Refused", (limit,)), 413)
            return await run_in_threadpool(answer, handler, values, request.path_params)

        return Route(path, endpoint, methods=[method])

    def not_found(request: Request, error: Exception) -> Response:
        return renderer.notice(Notice("bad", "Not found", ("There is no such page.",)), 404)

    def fault(request: Request, error: Exception) -> Response:
        lines = (f"{type(error).__name__}: {error}", "The terminal of `openprogram ui` has the traceback.")
        return renderer.notice(Notice("bad", "OpenProgram has failed here", lines), 500)

    routes = [
        *(route(path, page, "GET") for path, page in PAGES.items()),
        *(route(path, action, "POST") for path, action in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={404: not_found, 500: fault}), site)


def _status_code(error: OpenProgramError) -> int:
    if isinstance(error, NotFound):
        return 404
    if isinstance(error, JournalError):
        return 503
    return 400


async def _read_form(request: Request) -> ImmutableMultiDict[str, str] | None:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            return None
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return ImmutableMultiDict([(name, value.replace("\r\n", "\n")) for name, value in pairs])
