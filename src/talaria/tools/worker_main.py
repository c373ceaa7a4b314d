"""The main loop of a model worker: one response for each request, until the idle timeout."""

from collections.abc import Callable, Mapping
from typing import Any

from talaria.core.errors import TalariaError
from talaria.sandbox.parent_connection import ParentConnection


def serve_requests(handle_request: Callable[[Any], Mapping[str, object]], idle_timeout: float) -> None:
    parent = ParentConnection()
    for request in parent.read_requests(object, idle_timeout):
        try:
            response = handle_request(request)
        except TalariaError as error:
            response = {"error": str(error)}
        except Exception as error:  # noqa: BLE001 (the parent reports the failures of several libraries)
            response = {"error": f"{type(error).__name__}: {error}"[:500]}
        parent.send_message(response)
