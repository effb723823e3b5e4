"""Who may talk to the server: this page, and no other site that the same browser has open."""

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _refuse(reason: str, status: int = 403) -> Response:
    return JSONResponse({"detail": reason}, status)


class Guard:
    """With no `token`, the server is on loopback. `host` is the name that it was told to listen on."""

    def __init__(self, app: ASGIApp, token: str | None, host: str) -> None:
        self.app, self.token = app, token
        machine = socket.gethostname().lower()
        self.names = {"localhost", host.lower(), *((machine, f"{machine}.local") if token else ())}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        answer = self._intercept(Request(scope)) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send_guarded)

    def _is_own(self, host: str) -> bool:
        """A site can point a name of its own at this machine, but it cannot be served from an address here."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.names or ipaddress.ip_address(name).is_loopback or self.token is not None
        except ValueError:
            return False

    def _intercept(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._is_own(host):
            return _refuse("this server does not answer to that host name")
        opening = request.method == "GET" and request.scope["path"] == "/"  # a link from anywhere may do that
        foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not opening
        if foreign or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refuse("requests from other sites are refused")
        if self.token is None:
            return None
        cookie = f"growdet-{request.scope['server'][1]}"  # browsers share cookies among a host's ports
        if opening and self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)
            response.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return response
        if not self._is_token(request.cookies.get(cookie, "")):
            return _refuse("open the whole address that growdet ui printed, with its token", 401)
        return None

    def _is_token(self, given: str) -> bool:
        return self.token is not None and secrets.compare_digest(given.encode(), self.token.encode())
