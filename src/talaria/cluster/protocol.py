"""Headers, paths and types of the HTTP protocol between frontends and shards."""

from collections.abc import Iterable

from msgspec import Struct

from talaria.cluster.encryption import ClusterKey

TOKEN_HEADER = "x-talaria-cluster-token"
TENANT_HEADER = "x-talaria-cluster-tenant"
PEER_HEADER = "x-talaria-cluster-peer"
RECEIVED_HEADER = "x-talaria-cluster-received"
INTERNAL_PATH_PREFIX = "/cluster/"  # a shard's cluster-internal routes
TELEGRAM_PATH = "/telegram"
TELEGRAM_SECRET_HEADER = "x-telegram-bot-api-secret-token"
MISDIRECTED_STATUS = 421  # the tenant is not on this shard, or this worker is no longer the leader
RESPONSE_TIMEOUT_SECONDS = 5  # how long a client waits for the shard's response before it gets 202
RECEIPT_TTL_SECONDS = 7 * 86_400
Headers = list[tuple[bytes, bytes]]
_DROPPED_HEADERS = (
    b"host",
    b"connection",
    b"keep-alive",
    b"transfer-encoding",
    b"te",
    b"upgrade",
    b"expect",
    b"cookie",
    b"set-cookie",
    b"date",
    b"content-length",
)


class BufferedResponse(Struct, frozen=True):
    status: int
    headers: Headers
    body: bytes


def filter_forwarded_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return `headers` with lowercase names, without hop-by-hop, cookie and cluster-internal headers."""
    lowercased = ((name.lower(), value) for name, value in headers)
    return [
        (name, value) for name, value in lowercased if name not in _DROPPED_HEADERS and b"x-talaria-cluster" not in name
    ]


def build_auth_headers(key: ClusterKey, tenant: str, peer: str = "", received_at: float = 0) -> Headers:
    """Return the headers that authenticate a request to a shard and identify its `tenant` and client."""
    headers = {TOKEN_HEADER: key.token, TENANT_HEADER: tenant, PEER_HEADER: peer, RECEIVED_HEADER: str(received_at)}
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def parse_request_timestamp(request_id: str) -> int:
    """Return the Unix time at which the request was accepted, which is the hex prefix of `request_id`."""
    return int(request_id[:10], 16)
