"""A shard's entry point for cluster traffic. Queued requests use the same routes, keys and limits as any other."""

import asyncio
import hmac
import logging
import time
from contextlib import suppress
from datetime import timedelta

import httpx2
import msgspec
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from talaria.cluster import protocol
from talaria.cluster.encryption import ClusterKey
from talaria.cluster.heartbeat import send_heartbeats
from talaria.cluster.pool import ShardRuntimePool
from talaria.cluster.protocol import BufferedResponse
from talaria.cluster.workflows import QueuedRequest
from talaria.core.errors import TalariaError
from talaria.server.app import ServerApp
from talaria.store.key_value import KeyValueStore
from talaria.tenants.pool import TENANT_KEY_PREFIX

logger = logging.getLogger(__name__)
REJECTION_KEY_PREFIX = "refused letter:"  # followed by the request id, in the tenant's key-value store
SUSPENDED_RETRY_SECONDS = 30


def build_retry_error(reason: str, delay_seconds: float) -> ApplicationError:
    """Return an activity error that makes Temporal retry after `delay_seconds`."""
    delay = timedelta(seconds=delay_seconds)
    return ApplicationError(reason, next_retry_delay=delay, category=ApplicationErrorCategory.BENIGN)


class ShardIngress:
    """ASGI middleware that authenticates cluster requests. It also implements the `deliver` activity."""

    def __init__(self, app: ServerApp, pool: ShardRuntimePool, key: ClusterKey, http: httpx2.AsyncClient) -> None:
        self._app = app
        self._pool = pool
        self._key = key
        self._http = http
        self._asgi_transport = httpx2.ASGITransport(self)
        # None: the delivery was postponed
        self._response_futures: dict[str, asyncio.Future[BufferedResponse | None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if not (token := request.headers.get(protocol.TOKEN_HEADER)):
            return await self._app(scope, receive, send)
        tenant = request.headers.get(protocol.TENANT_HEADER, "")
        if not hmac.compare_digest(token.encode(), self._key.token.encode()):
            response = Response(status_code=403)
        elif scope["path"] == f"{protocol.INTERNAL_PATH_PREFIX}archive":
            archive = self._pool.get_move_marker_path(tenant).with_suffix(".out")
            response = FileResponse(archive) if "/" not in tenant and archive.exists() else Response(status_code=404)
        elif self._pool.is_fenced or not self._pool.hosts_tenant(tenant):
            response = Response(status_code=protocol.MISDIRECTED_STATUS)
        elif scope["path"].startswith(protocol.INTERNAL_PATH_PREFIX):
            response = await self._look_up_response(tenant, *scope["path"].split("/")[2:4])
        else:
            client_scope = {
                "client": (request.headers[protocol.PEER_HEADER], 0),
                "received_at": float(request.headers[protocol.RECEIVED_HEADER]),
            }
            return await self._app({**scope, **client_scope}, receive, send)
        return await response(scope, receive, send)

    async def _look_up_response(self, tenant: str, kind: str, request_id: str) -> Response:
        """Return the response to `request_id` for a waiting frontend (`kind` "answers"), or its stored rejection."""
        response = None
        if kind == "answers":
            with suppress(TimeoutError, asyncio.CancelledError):  # cancelled when the server stops
                response = await asyncio.wait_for(
                    asyncio.shield(self._get_response_future(request_id)), protocol.RESPONSE_TIMEOUT_SECONDS
                )
        else:
            try:
                response = self._get_key_value_store(tenant).get(REJECTION_KEY_PREFIX + request_id, BufferedResponse)
            except TalariaError:
                return Response(status_code=503)
        return Response(msgspec.msgpack.encode(response))

    def _get_response_future(self, request_id: str) -> asyncio.Future[BufferedResponse | None]:
        if request_id not in self._response_futures:
            loop = asyncio.get_running_loop()
            self._response_futures[request_id] = loop.create_future()
            loop.call_later(2 * protocol.RESPONSE_TIMEOUT_SECONDS, self._response_futures.pop, request_id)
        return self._response_futures[request_id]

    def _get_key_value_store(self, tenant: str) -> KeyValueStore:
        return self._pool.get_runtime(TENANT_KEY_PREFIX + tenant).values

    @activity.defn(name="deliver")
    async def deliver_batch(self, tenant: str, batch: list[QueuedRequest]) -> int:
        """Deliver `batch` in order, and return the number of requests completed.

        A rate limit or a temporary failure never drops a request: it is retried.
        """
        async with send_heartbeats():
            for delivered_count, queued in enumerate(batch):
                response = None
                try:
                    response = await self._deliver_request(tenant, queued)
                except ApplicationError:
                    if delivered_count:
                        return delivered_count
                    raise
                finally:
                    if not (future := self._get_response_future(queued.id)).done():
                        future.set_result(response)
        return len(batch)

    async def _deliver_request(self, tenant: str, queued: QueuedRequest) -> BufferedResponse:
        self._require_active_tenant(tenant)
        try:
            response = await self._send_request(tenant, queued)
            buffered = BufferedResponse(
                response.status_code, protocol.filter_forwarded_headers(response.headers.raw), await response.aread()
            )
            if response.is_success:
                return buffered
            self._require_active_tenant(tenant)
            if response.status_code in (503, protocol.MISDIRECTED_STATUS) or "retry-after" in response.headers:
                raise build_retry_error(
                    f"The shard answered {buffered.status}.", float(response.headers.get("retry-after", 1))
                )
            # An immediate 401 is for an unauthenticated request, which is not worth storing.
            if buffered.status != 401 or time.time() - queued.at > 1:
                self._save_rejection(tenant, queued.id, buffered)
        except (TalariaError, httpx2.TransportError) as error:
            raise build_retry_error(str(error), 1) from None
        return buffered

    def _require_active_tenant(self, tenant: str) -> None:
        if self._pool.is_fenced or not self._pool.hosts_tenant(tenant):
            raise build_retry_error("The tenant is not on this shard.", 1)
        if self._pool.tenant_service.get_tenant(tenant).state != "active":
            raise build_retry_error("The tenant is suspended.", SUSPENDED_RETRY_SECONDS)

    async def _send_request(self, tenant: str, queued: QueuedRequest) -> httpx2.Response:
        if queued.target != protocol.TELEGRAM_PATH:
            headers = queued.headers + protocol.build_auth_headers(self._key, tenant, queued.peer, queued.at)
            request = httpx2.Request("POST", f"http://localhost{queued.target}", headers=headers, content=queued.body)
            return await self._asgi_transport.handle_async_request(request)
        get_secret = self._app.root.secrets.get
        if not get_secret("TELEGRAM_WEBHOOK_URL"):
            logger.warning("an update for %s is dropped: this shard has no TELEGRAM_WEBHOOK_URL", tenant)
            return httpx2.Response(404)
        host = get_secret("TELEGRAM_WEBHOOK_HOST") or "127.0.0.1"
        port = get_secret("TELEGRAM_WEBHOOK_PORT") or 8443
        url = httpx2.URL(scheme="http", host=host, port=int(port))
        response = await self._http.post(url, headers=queued.headers, content=queued.body)
        return httpx2.Response(503) if response.is_server_error else response

    def _save_rejection(self, tenant: str, request_id: str, response: BufferedResponse) -> None:
        store = self._get_key_value_store(tenant)
        store.set(REJECTION_KEY_PREFIX + request_id, response)
        if request_id.endswith("0"):  # prune expired rejections on about 1 call in 16
            for stored_id in store.get_by_prefix(REJECTION_KEY_PREFIX, msgspec.Raw):
                if protocol.parse_request_timestamp(stored_id) < time.time() - protocol.RECEIPT_TTL_SECONDS:
                    store.delete(REJECTION_KEY_PREFIX + stored_id)
