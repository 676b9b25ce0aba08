"""Which requests may reach the pages, and on whose behalf."""

from base64 import b64decode
from ipaddress import ip_address
from typing import Any

from tornado.httputil import HTTPServerRequest


def has_auth(options: Any) -> bool:
    return bool(options.basic_auth or options.auth)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_cross_site(request: HTTPServerRequest) -> bool:
    """Following a link to a page doesn't count: alerts and sign-in both arrive that way."""
    headers = request.headers
    if request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document":
        return False
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def actor_of(request: HTTPServerRequest, user: str | bool, options: Any) -> str:
    """For a request that Flower has let in. Its `user` is True unless OAuth gave an address."""
    if isinstance(user, str):
        return user
    if options.basic_auth:
        credentials = b64decode(request.headers["Authorization"].split()[1]).decode()
        if ":" in credentials:  # Otherwise all of it is the secret.
            return credentials.partition(":")[0] or "flower"
    return "flower"
