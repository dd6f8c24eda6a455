"""What stands before every HTTP request: its host and origin, its token, the naming of errors."""

import ipaddress
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from slidemeter.assays.registry import ASSAYS
from slidemeter.errors import InputError
from slidemeter.jobs.refusal import RefusalError
from slidemeter.jobs.tokens import READER, Token, Tokens
from slidemeter.service.config import Config
from slidemeter.service.faults import status_of
from slidemeter.service.web.requests import TOKEN, json_body

METRICS_PATH = "/metrics"
SESSION_PATH = "/api/session"
READINGS_PATH = "/api/readings"
# The page names the user whom it shows, since another tab can replace the cookie.
USER_HEADER = "Slidemeter-User"
USER_QUERY = "user"
SESSION_S = 12 * 3600
MAX_SESSIONS_PER_TOKEN = 100
# The hash is that of an empty style element, which keeps OpenSeadragon from adding its own.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "DATA_LOSS": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


class Access:
    """Sign-in, and the checks on each request. A cookie names a session, never the token."""

    def __init__(self, config: Config, tokens: Tokens) -> None:
        self._tokens, self._scoring = tokens, config.scoring
        public = urlsplit((config.review_url or "").lower())
        default_port = {"http": ":80", "https": ":443"}.get(public.scheme, "")
        self._public_origin = f"{public.scheme}://{public.netloc.removesuffix(default_port)}"
        names = "localhost", config.http and config.http.host.lower(), public.hostname
        self._hosts = {*filter(None, names), *config.hosts}
        # Browsers share cookies between the ports of a host.
        self._cookie = f"slidemeter_{config.http.port if config.http else 0}"
        self._sessions: OrderedDict[str, tuple[str, float]] = OrderedDict()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(SESSION_PATH, self._show),
            web.post(SESSION_PATH, self._sign_in),
            web.delete(SESSION_PATH, self._sign_out),
        ]

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != METRICS_PATH:
                self._check_source(request)
            is_page = request.path == "/" or request.path.startswith("/static/")
            if not (is_page or (request.method, request.path) == ("POST", SESSION_PATH)):
                request[TOKEN] = self._token(self._authorization(request))
                _check_user(request)
                _check_blinding(request)
            return await handler(request)
        except web.HTTPError as error:
            return web.json_response({"error": error.reason.lower()}, status=error.status)
        except ConnectionError:
            raise
        except InputError as error:
            return web.json_response({"error": str(error)}, status=422)
        except Exception as error:
            code, message, _ = status_of(error)
            headers = {"WWW-Authenticate": "Bearer"} if code == "UNAUTHENTICATED" else None
            status = _STATUSES.get(code, 500)
            return web.json_response({"error": message[:500]}, status=status, headers=headers)

    def _check_source(self, request: web.Request) -> None:
        """Refuse other sites' requests. One can point a name at this server, but no address."""
        host, is_known = request.host.lower(), False
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            is_known = name in self._hosts or bool(ipaddress.ip_address(name))
        if not is_known:
            message = "the server does not go by that host name; add it to `http_hosts`"
            raise RefusalError("PERMISSION_DENIED", message)
        origin = request.headers.get("Origin")
        is_change = request.method not in ("GET", "HEAD")
        needs_origin = origin or (is_change and "Authorization" not in request.headers)
        if needs_origin and origin not in (f"{request.scheme}://{host}", self._public_origin):
            raise RefusalError("PERMISSION_DENIED", "the request does not come from this page")

    def _authorization(self, request: web.Request) -> str:
        authorization, ends = self._sessions.get(request.cookies.get(self._cookie, ""), ("", 0))
        return request.headers.get("Authorization", authorization if time.time() < ends else "")

    def _token(self, authorization: str, otherwise: str = "a valid token is needed") -> Token:
        if (token := self._tokens.bearer(authorization)) is None:
            raise RefusalError("UNAUTHENTICATED", otherwise)
        return token

    async def _show(self, request: web.Request) -> web.Response:
        token = request[TOKEN]
        assays = {name: ASSAYS[name].title for name in self._scoring.assays}
        cutoffs = {assay: list(files) for assay, files in self._scoring.cutoffs.items()}
        offered = {} if token.role == READER else {"assays": assays, "cutoffs": cutoffs}
        return web.json_response({"name": token.name, "role": token.role, **offered})

    async def _sign_in(self, request: web.Request) -> web.Response:
        asked = await json_body(request.clone(client_max_size=4096))
        authorization = f"Bearer {str(asked.get('token')).strip()}"
        request[TOKEN] = self._token(
            authorization, "this server has no such token: it is mistyped, cut short or revoked"
        )
        own = [key for key, (held, _) in self._sessions.items() if held == authorization]
        for key in own[: 1 - MAX_SESSIONS_PER_TOKEN]:
            del self._sessions[key]
        self._sessions[key := secrets.token_urlsafe(32)] = authorization, time.time() + SESSION_S
        response = await self._show(request)
        is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(self._cookie, key, httponly=True, samesite="Strict", secure=is_secure)
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        self._sessions.pop(request.cookies.get(self._cookie, ""), None)
        response = web.json_response({})
        response.del_cookie(self._cookie)
        return response


def _check_user(request: web.Request) -> None:
    name = request[TOKEN].name
    shown = request.headers.get(USER_HEADER) or request.query.get(USER_QUERY)
    if shown and unquote(shown) != name:
        message = f"{name} has signed in to this browser since, in another tab"
        raise RefusalError("UNAUTHENTICATED", message)


def _check_blinding(request: web.Request) -> None:
    """Keep a reader from every route but those made for readers, whoever adds another."""
    resource = request.match_info.route.resource
    route = f"{resource.canonical}/" if resource else ""
    is_open = route.startswith((f"{SESSION_PATH}/", f"{READINGS_PATH}/"))
    if request[TOKEN].role == READER and not is_open:
        raise RefusalError("PERMISSION_DENIED", "a reader has only their own readings")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
