"""A client for the Open API of Feishu and Lark. It refreshes the tenant access token and maps errors."""

import asyncio
import json
import math
import re
import time
from contextlib import suppress
from typing import IO, Any

import httpx2

from talaria.channels import env_options
from talaria.channels.channel import PermanentError, RetryableError, TokenRejectedError, UnknownOutcomeError
from talaria.channels.http_client import map_http_errors, read_attachment
from talaria.core.errors import TalariaError, UsageError
from talaria.core.text import truncate_line
from talaria.runtime.runtime import Runtime
from talaria.util import http_client
from talaria.version import __version__

Json = dict[str, Any]
BASE_URLS = {"feishu": "https://open.feishu.cn", "lark": "https://open.larksuite.com"}
TOKEN_REFRESH_MARGIN_SECONDS = 300
TRANSFER_TIMEOUT_SECONDS = 300
# Without the first, a card is returned as a placeholder that asks for a client upgrade.
MESSAGE_QUERY = {"card_msg_content_type": "user_card_content", "with_sender_name": "true"}
_INVALID_TOKEN_CODES = (99991661, 99991663, 99991664, 99991665, 99991668, 99991671)
_RETRYABLE_CODES = (99991400, 230020, 230049, 11232, 11233)  # rate limits, and a `uuid` that is still being sent
_MISSING_SCOPE_CODE = 99991672
_REPLY_TARGET_CODES = (230011, 230019, 230071, 231003)  # recalled, no such thread, threads unsupported, deleted


class ReplyTargetError(PermanentError):
    """The message or thread no longer exists, or cannot be replied to."""


class FeishuApi:
    def __init__(self, runtime: Runtime) -> None:
        self.domain = (runtime.secrets.get("FEISHU_DOMAIN") or "feishu").strip().lower()
        if self.domain not in BASE_URLS:
            raise UsageError(t"FEISHU_DOMAIN must be `feishu` or `lark`.")
        self.app_id = (runtime.secrets.get("FEISHU_APP_ID") or "").strip()
        self.app_secret = env_options.read_token(runtime, "FEISHU_APP_SECRET", t"the app's App Secret")
        self.url = env_options.read_base_url(runtime, "FEISHU_API_URL", BASE_URLS[self.domain])
        # The official channel SDK sends the product tag `channel`. Group mentions reportedly depend on it.
        headers = {"User-Agent": f"talaria/{__version__} channel"}
        self.client = http_client.create_client(
            env_options.build_proxy_environ(runtime, "FEISHU_PROXY"), headers=headers
        )
        self._token = ""
        self._token_expires_at = 0.0
        self._token_lock = asyncio.Lock()

    async def call_endpoint(self, method: str, path: str, **options: Any) -> Json:
        """Call `path`, which is relative to `/open-apis/`, and return its `data`. `options` are passed to httpx2."""
        with map_http_errors("Feishu"):
            response = await self._send_authorized(method, path, **options)
        body = _parse_body(response.content)
        if body.get("code") != 0:
            raise self._map_api_error(response, body)
        return dict(body.get("data") or body)

    async def fetch_messages(self, message_id: str) -> list[Json]:
        """Return the message `message_id`, followed by the messages that it contains if it is a merged forward."""
        data = await self.call_endpoint("GET", build_message_path(message_id), params=MESSAGE_QUERY)
        if not data.get("items") or data["items"][0].get("deleted"):
            raise ReplyTargetError(t"The Feishu message {message_id} was recalled.")
        return list(data["items"])

    async def upload_content(self, kind: str, fields: dict[str, str], name: str, content: bytes | IO[bytes]) -> Json:
        """Upload an `image` or a `file`, and return the message content that refers to it."""
        try:
            data = await self.call_endpoint(
                "POST", f"im/v1/{kind}s", data=fields, files={kind: (name, content)}, timeout=TRANSFER_TIMEOUT_SECONDS
            )
        except UnknownOutcomeError as error:  # an upload is not visible in any chat, so it can be repeated
            raise RetryableError(error) from None
        return {f"{kind}_key": data[f"{kind}_key"]}

    async def download_resource(self, path: str, limit: int) -> bytes:
        """Return the content of `path`, or raise `PermanentError` if it exceeds `limit` bytes."""
        with map_http_errors("Feishu"):
            response = await self._send_authorized("GET", path, stream=True)
            try:
                if not response.is_success:
                    raise self._map_api_error(response, _parse_body(response.content))
                return await read_attachment(response, limit)
            finally:
                await response.aclose()

    async def fetch_socket_endpoint(self) -> Json:
        """Return the single-use `URL` of the WebSocket, and its `ClientConfig`."""
        credentials = {"AppID": self.app_id, "AppSecret": self.app_secret}
        with map_http_errors("Feishu"):
            response = await self.client.post(f"{self.url}/callback/ws/endpoint", json=credentials)
        body = _parse_body(response.content)
        if body.get("code") != 0:
            raise self._map_api_error(response, body)
        return dict(body["data"])

    async def _send_authorized(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        """Send the request, and once more with a new token if the token is rejected. An error's body is always read."""
        token = ""
        for _ in range(2):
            token = await self._get_token(rejected_token=token)
            headers = {"Authorization": f"Bearer {token}"}  # untranslated: protocol
            request = self.client.build_request(method, f"{self.url}/open-apis/{path}", headers=headers, **options)
            response = await self.client.send(request, stream=stream)
            if stream and response.is_success:
                break
            if _parse_body(await response.aread()).get("code") not in _INVALID_TOKEN_CODES:
                break
        return response

    async def _get_token(self, rejected_token: str) -> str:
        async with self._token_lock:
            if self._token in ("", rejected_token) or time.monotonic() >= self._token_expires_at:
                body = await self._request_token()
                self._token = body["tenant_access_token"]
                self._token_expires_at = time.monotonic() + body["expire"] - TOKEN_REFRESH_MARGIN_SECONDS
            return self._token

    async def _request_token(self) -> Json:
        # This is not checked at start-up, where it would stop every messenger between two `/secret` commands.
        if not re.fullmatch(r"cli_\w+", self.app_id):
            raise TokenRejectedError(t"FEISHU_APP_ID must hold the app's App ID, which starts with cli_.", 30)
        credentials = {"app_id": self.app_id, "app_secret": self.app_secret}
        try:
            with map_http_errors("Feishu"):
                response = await self.client.post(
                    f"{self.url}/open-apis/auth/v3/tenant_access_token/internal", json=credentials
                )
        except UnknownOutcomeError as error:  # the request that needs the token has not been sent
            raise RetryableError(error) from None
        body = _parse_body(response.content)
        if body.get("code") == 0:
            return body
        if not isinstance(api_error := self._map_api_error(response, body), PermanentError):
            raise RetryableError(api_error, _get_retry_delay(response))
        raise TokenRejectedError(
            t"{self.url} does not accept FEISHU_APP_ID and FEISHU_APP_SECRET ({_format_reason(response, body)}). "
            t"FEISHU_DOMAIN must be `lark` for a Lark app, and `feishu` otherwise.",
            30,
        )

    def build_scope_error(self, scopes: str) -> PermanentError:
        url = f"{self.url}/app/{self.app_id}/auth"
        return PermanentError(
            t"The Feishu app lacks the permission {scopes}. Add it at {url} and publish a new version of the app."
        )

    def _map_api_error(self, response: httpx2.Response, body: Json) -> TalariaError:
        code = body.get("code")
        status = response.status_code
        message = t"Feishu answered: {_format_reason(response, body)}"
        if code == _MISSING_SCOPE_CODE:
            violations = (body.get("error") or {}).get("permission_violations") or ()
            scopes = [item["subject"] for item in violations if item.get("subject")]  # any one of them is enough
            return self.build_scope_error(" / ".join(scopes) or _format_reason(response, body))
        if code in _REPLY_TARGET_CODES:
            return ReplyTargetError(message)
        if status == 504:
            return UnknownOutcomeError(message)
        if status == 429 or status >= 500 or code is None or code in (*_RETRYABLE_CODES, *_INVALID_TOKEN_CODES):
            return RetryableError(message, _get_retry_delay(response))
        match code:
            case 230002:
                return PermanentError(t"The bot is not a member of this Feishu group. Add it in the group's settings.")
            case 230006 | 11205:
                return PermanentError(t"The Feishu app has no bot. Add the Bot feature, and publish a new version.")
            case 230013:
                return PermanentError(
                    t"This user is outside the Feishu app's availability range. Extend it, and publish a new version."
                )
        return PermanentError(message)


def build_message_path(message_id: str) -> str:
    """Return the API path of `message_id`. The id is validated, because a model can supply it in an address."""
    if not re.fullmatch(r"om_[\w-]+", message_id, re.ASCII):
        raise PermanentError(t"{message_id!r} is not a Feishu message id.")
    return f"im/v1/messages/{message_id}"


def _parse_body(content: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(body := json.loads(content), dict):
            return body
    return {}


def _format_reason(response: httpx2.Response, body: Json) -> str:
    return truncate_line(f"{body['code']} {body.get('msg', '')}", 400) if "code" in body else str(response.status_code)


def _get_retry_delay(response: httpx2.Response) -> float:
    with suppress(ValueError):
        delay = float(response.headers.get("x-ogw-ratelimit-reset") or response.headers.get("Retry-After") or 0)
        return delay if math.isfinite(delay) else 0
    return 0
