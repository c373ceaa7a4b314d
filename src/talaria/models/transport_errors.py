"""Describes the common transport errors in translatable words. The HTTP library's own texts are English."""

import socket
import ssl
from collections.abc import Iterator

import httpx2

from talaria.core.i18n import Message, lazy_gettext
from talaria.util.http_transport import ProxyConnectError


def describe_transport_error(error: httpx2.RequestError) -> Message | None:
    """Return the reason for `error`, or None if only its own text has the details, as with a TLS error."""
    causes = list(_iterate_causes(error))
    if isinstance(error, httpx2.TimeoutException):
        return lazy_gettext(t"the request timed out.")
    if any(isinstance(cause, ssl.SSLError) for cause in causes):
        return None
    if isinstance(error, ProxyConnectError):
        return lazy_gettext(t"the connection through the proxy {error.proxy_url} failed. Check that it is running.")
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        return lazy_gettext(t"its host name was not found. Check the address and the network.")
    if isinstance(error, httpx2.ConnectError):
        return lazy_gettext(t"the connection failed. Check the address, and that the server is running.")
    if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError):
        return lazy_gettext(t"the server sent no complete response.")
    return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
