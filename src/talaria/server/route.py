"""HTTP routes. A route is one typed function, whose signature defines its validation and its OpenAPI description.

The first parameter is the `RequestContext`. A parameter named `body` gets the request's JSON, or its raw bytes if it is
typed `bytes`. The others come from the path, from a header if they are annotated with `HEADER`, or from the query.
"""

import asyncio
import codecs
import inspect
import io
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path

from talaria.core.errors import UsageError
from talaria.core.events import Input, Submission
from talaria.runtime.conversations import Receipt
from talaria.runtime.runtime import Runtime
from talaria.server.auth import ApiCaller, Scope
from talaria.server.errors import HttpError
from talaria.server.localization import render_messages

if TYPE_CHECKING:
    from talaria.server.app import ServerApp

Handler = Callable[..., Awaitable[Any]]
MAX_BODY_BYTES = 32 * 2**20
MAX_UNAUTHENTICATED_BODY_BYTES = 2**20
BODY_IDLE_TIMEOUT_SECONDS = 60
HEADER = Meta(extra={"in": "header"})
Cursor = Annotated[int, Meta(ge=0, le=2**53)]
Limit = Annotated[int, Meta(ge=1, le=1000)]
Name = Annotated[str, Meta(min_length=1, max_length=500)]
IdempotencyKey = Annotated[
    str, Meta(max_length=200, description="Repeating a request with this key has no effect."), HEADER
]


class RequestBody(Struct, forbid_unknown_fields=True):
    """The base class of REST request bodies. An unknown field is an error."""


@dataclass
class RequestContext:
    """One request, with its caller and the resources that it holds."""

    app: ServerApp
    request: Request
    authenticated_caller: ApiCaller | None  # None on a route that needs no key
    leases: ExitStack  # closed when the response has been sent
    credentials_request: Request | None = None  # if the credentials came with an earlier request, as for a ticket

    @property
    def caller(self) -> ApiCaller:
        assert self.authenticated_caller, "an unauthenticated route has no caller"
        return self.authenticated_caller

    @cached_property
    def runtime(self) -> Runtime:
        return self.leases.enter_context(self.app.homes.lease_runtime(self.caller.home))

    def with_caller(self, caller: ApiCaller) -> RequestContext:
        return RequestContext(self.app, self.request, caller, self.leases)

    def submit(self, conversation: str, submission: Submission, key: str | None = None) -> Receipt:
        """Submit to `conversation`. A new message may get 429, but never a repeat, a stop or an answer."""
        if isinstance(submission, Input) and not (key and self.runtime.inbox.get_receipt(key)):
            self.app.admit_turn(self.runtime)
        return self.app.homes.submit(self.caller.home, conversation, submission, key)

    def require_scope(self, scope: Scope) -> None:
        if scope not in self.caller.scopes:
            raise HttpError(403, "missing_scope", t"This key lacks the scope `{scope}`.")

    async def run_while_connected[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await run_while_connected(self.request, coroutine)


async def run_while_connected[T](request: Request, coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of `coroutine`. If the client disconnects first, cancel it and raise `ClientDisconnect`."""
    task = asyncio.create_task(coroutine)
    disconnect_task = asyncio.create_task(_wait_for_disconnect(request))
    try:
        await asyncio.wait([task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        disconnect_task.cancel()
        if task.cancel():
            await asyncio.wait([task])


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class HttpRoute:
    """A handler with its method, path and scope. It parses a request into the handler's arguments. See `route`."""

    def __init__(
        self,
        method: str,
        path: str,
        scope: Scope | None,
        handler: Handler,
        status: int,
        responses: dict[str, Any] | None,
        operation_id: str,
    ) -> None:
        self.method = method
        self.path = path
        self.scope = scope
        self.handler = handler
        self.status = status
        self.operation_id = operation_id
        self.pattern, self.template, self.path_parameters = compile_path(path)
        self.type_hints = get_type_hints(handler, include_extras=True)
        self.responses = {"application/json": self.type_hints["return"]} if responses is None else responses
        _context, *parameters = inspect.signature(handler).parameters.values()
        self.parameters = [parameter for parameter in parameters if parameter.name != "body"]

    def locate_parameter(self, name: str) -> tuple[str, str]:
        """Return the location of the parameter `name` (header, path or query), and its name in that location."""
        if HEADER in getattr(self.type_hints[name], "__metadata__", ()):
            return "header", name.replace("_", "-").title()
        return "path" if name in self.path_parameters else "query", name

    @cached_property
    def _decode_body(self) -> Callable[[bytes], Any]:
        return msgspec.json.Decoder(self.type_hints["body"]).decode

    async def handle_request(self, call: RequestContext, path_arguments: dict[str, str]) -> Response:
        arguments = self._parse_arguments(call.request, path_arguments)
        if "body" in self.type_hints:
            data = await read_body(call.request, MAX_BODY_BYTES if self.scope else MAX_UNAUTHENTICATED_BODY_BYTES)
            arguments["body"] = data if self.type_hints["body"] is bytes else self._parse_body(data)
        result = await self.handler(call, **arguments)
        if isinstance(result, Response):
            return result
        return Response(status_code=204) if result is None else build_json_response(result, self.status)

    def _parse_arguments(self, request: Request, path_arguments: dict[str, str]) -> dict[str, Any]:
        sources: dict[str, Any] = {"path": path_arguments, "query": request.query_params, "header": request.headers}
        arguments = {}
        for parameter in self.parameters:
            location, name = self.locate_parameter(parameter.name)
            if (text := sources[location].get(name)) is None:
                if parameter.default is parameter.empty:
                    raise UsageError(t"The {location} parameter `{name}` is missing.")
                continue
            if "\0" in text:
                raise UsageError(t"The {location} parameter `{name}` contains a NUL character.")
            try:
                arguments[parameter.name] = msgspec.convert(text, self.type_hints[parameter.name], strict=False)
            except msgspec.ValidationError as error:
                raise UsageError(t"The {location} parameter `{name}` is invalid: {error}.") from None
        return arguments

    def _parse_body(self, data: bytes) -> Any:
        try:
            return self._decode_body(data.removeprefix(codecs.BOM_UTF8) or b"{}")
        except msgspec.ValidationError as error:
            raise UsageError(t"The request's body is wrong: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UsageError(t"The request's body is not JSON in UTF-8: {error}.") from None
        except RecursionError:
            raise UsageError(t"The request's body is nested too deeply.") from None


def route(
    line: str, scope: Scope | None, *, operation_id: str, status: int = 200, responses: dict[str, Any] | None = None
) -> Callable[[Handler], HttpRoute]:
    """Return a decorator that turns a handler into an `HttpRoute`.

    Args:
        line: The method and path, such as "GET /api/skills/{name}".
        scope: The scope that the caller needs. With None, the route needs no key.
        operation_id: The OpenAPI id, as `TAG_NAME`. Generated clients depend on it, so a released id must not change.
        status: The status code of a successful response.
        responses: For a handler that returns a `Response`, its types by media type. With {}, OpenAPI omits the route.
    """
    method, path = line.split()
    return lambda handler: HttpRoute(method, path, scope, handler, status, responses, operation_id)


def build_json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(render_messages(value)), status, headers, "application/json")


async def read_body(request: Request, limit: int) -> bytes:
    too_large_error = HttpError(413, "too_large", t"The request's body is over {limit // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large_error
    body = io.BytesIO()  # unlike joining chunks, `getvalue` makes no second copy
    try:
        async with asyncio.timeout(BODY_IDLE_TIMEOUT_SECONDS) as idle_timeout:
            async for chunk in request.stream():
                if body.tell() + len(chunk) > limit:
                    raise too_large_error
                body.write(chunk)
                idle_timeout.reschedule(asyncio.get_running_loop().time() + BODY_IDLE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise HttpError(408, "timeout", t"The request's body stalled for {BODY_IDLE_TIMEOUT_SECONDS} s.") from None
    return body.getvalue()
