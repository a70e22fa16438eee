"""Who may ask, and what a browser may do with the answer.

The token travels in every address and never in a cookie, which browsers would send to all the ports of 127.0.0.1.
"""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from openprogram.web.visit import Site

FILE_POLICY = "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
"""For what a run made. Even if a browser opened it as a page, it would have no script and no origin."""

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would be sent with `Origin: null`
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Wraps the whole application, so that no route, file or error page lies outside it."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._token = site.token.encode()
        ports = [f":{site.port}"]
        if site.port == 80:  # browsers leave the default port out
            ports.append("")
        self._hosts = [f"{name}{port}" for name in ("127.0.0.1", "localhost") for port in ports]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Content-Security-Policy", _PAGE_POLICY)
            await send(message)

        reason = self._reason_to_refuse(Request(scope))
        app = PlainTextResponse(reason, 403) if reason else self._app
        await app(scope, receive, send_with_headers)

    def _reason_to_refuse(self, request: Request) -> str | None:
        if request.headers.get("host", "").lower() not in self._hosts:
            return f"This page answers only as {' or '.join(self._hosts)}.\n"
        own_origins = [f"http://{host}" for host in self._hosts]
        if any(origin not in own_origins for origin in request.headers.getlist("origin")):
            return "Requests from other sites are refused.\n"
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return "The token is missing or old. Open the whole address that `openprogram ui` printed.\n"
        return None
