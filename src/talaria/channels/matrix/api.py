"""A client for the Matrix client-server API, which logs in on demand and maps error responses to channel errors."""

import asyncio
import hashlib
import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from talaria.channels import env_options
from talaria.channels.channel import PermanentError, RetryableError, TokenRejectedError
from talaria.channels.http_client import download_file, map_http_errors, stream_upload
from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import TextSource
from talaria.runtime.runtime import Runtime
from talaria.util import http_client
from talaria.util.files import write_text
from talaria.util.http_client import StreamDecryptor

Json = dict[str, Any]
USER_ID_PATTERN = r"@[!-9;-~]+:[A-Za-z0-9.-]+(:[0-9]+)?"
EVENT_ID_PATTERN = re.compile(r"\$[\w+/=.:-]{1,254}", re.ASCII)
STORE_DIRECTORY = "matrix"  # in the home; backups encrypt it
_CLIENT_PREFIX = "/_matrix/client/v3"
_ACCESS_TOKEN_PATTERN = re.compile(r"(syt|mct|mpt)_[\w-]{20,}")  # as issued by Synapse and its authentication service
_CONTENT_URI_PATTERN = re.compile(r"mxc://(\w[\w.:-]*/[\w-]+)", re.ASCII)
_LOGIN_RETRY_SECONDS = 60


class MatrixRequestError(PermanentError):
    def __init__(self, message: TextSource, code: str) -> None:
        super().__init__(message)
        self.code = code


class MatrixLogin(msgspec.Struct, frozen=True):
    device_id: str
    access_token: str  # empty after it has expired
    password_digest: str = ""


def build_path(*segments: str) -> str:
    """Return the path of a client API endpoint, with each of `segments` percent-encoded."""
    return "/".join((_CLIENT_PREFIX, *(quote(segment, safe="") for segment in segments)))


class MatrixApi:
    def __init__(self, runtime: Runtime) -> None:
        self._secrets = secrets = runtime.secrets
        self.user_id = (secrets.get("MATRIX_USER_ID") or "").strip()
        self._password = secrets.get("MATRIX_PASSWORD") or ""
        self._is_token_login = bool(_ACCESS_TOKEN_PATTERN.fullmatch(self._password))
        self._url = ""
        if secrets.get("MATRIX_HOMESERVER"):
            self._url = env_options.read_base_url(runtime, "MATRIX_HOMESERVER", "")
        self.account_key = hashlib.sha256(self.user_id.encode()).hexdigest()[:16]
        self.directory = runtime.home.path / STORE_DIRECTORY / self.account_key
        # Named after the configured server, so that a token is never sent to a different one.
        self._login_path = self.directory / f"login-{hashlib.sha256(self._url.encode()).hexdigest()[:8]}.json"
        self._login: MatrixLogin | None = None
        self._login_lock = asyncio.Lock()
        self._client = http_client.create_client(env_options.build_proxy_environ(runtime, "MATRIX_PROXY"))

    async def ensure_login(self) -> MatrixLogin:
        """Return the current login. Log in only if no access token is stored, because that creates a device."""
        async with self._login_lock:
            if not self._login:
                await self._discover_homeserver()
                for directory in (self.directory.parent, self.directory):
                    directory.mkdir(mode=0o700, exist_ok=True)
                login = self._read_login()
                if self._is_token_login:
                    login = await self._fetch_token_login(self._password)
                elif not (login and login.access_token):
                    login = await self._log_in(login.device_id if login else "")
                    write_text(self._login_path, msgspec.json.encode(login).decode())
                self._secrets.add_mask("MATRIX_ACCESS_TOKEN", login.access_token)
                self._login = login
            return self._login

    async def check_credentials(self) -> None:
        """Raise unless the credentials are valid. This changes no stored login, and leaves no new device."""
        await self._discover_homeserver()
        if self._is_token_login:
            await self._fetch_token_login(self._password)
            return
        login = self._read_login()
        if login and login.password_digest == self._compute_password_digest(login.access_token):
            with suppress(TokenRejectedError):  # tried first, because servers allow only a few logins in an hour
                await self._fetch_token_login(login.access_token)
                return
        login = await self._log_in("")
        _parse_response(await self._transmit("POST", build_path("logout"), login.access_token, json={}))

    def discard_device(self) -> None:
        """Make the next request log in as a new device."""
        if self._is_token_login:
            raise TokenRejectedError(
                t"The access token in MATRIX_PASSWORD belongs to a device that has other encryption keys. "
                t"Use the account's password, or a token that no client has used.",
                _LOGIN_RETRY_SECONDS,
            )
        self._login = None
        self._login_path.unlink(missing_ok=True)

    async def send_request(self, method: str, path: str, body: Json | None = None, **options: Any) -> Any:
        """Return the decoded response. `options` are passed to httpx2."""
        login = await self.ensure_login()
        response = await self._transmit(method, path, login.access_token, json=body, **options)
        if response.status_code == 401 and (error := _decode_object(response)).get("errcode") == "M_UNKNOWN_TOKEN":
            if self._login is login and error.get("soft_logout"):  # the device and its keys remain valid
                self._login = None
                write_text(self._login_path, msgspec.json.encode(MatrixLogin(login.device_id, "")).decode())
            elif self._login is login:
                self._login = None
                self._login_path.unlink(missing_ok=True)
            raise RetryableError(t"The Matrix login has expired.")
        return _parse_response(response)

    async def upload_media(self, chunks: Iterable[bytes], size: int, media_type: str) -> str:
        """Upload `chunks`, which have `size` bytes in total, and return their mxc:// URI."""
        headers = {"Content-Type": media_type, "Content-Length": str(size)}
        path = "/_matrix/media/v3/upload"
        response = await self.send_request("POST", path, content=stream_upload(chunks), headers=headers, timeout=300)
        return str(response["content_uri"])

    async def download_media(self, uri: str, limit: int, decryptor: StreamDecryptor | None = None) -> bytes:
        """Return the content of the mxc:// `uri`. After a redirect to another origin, httpx2 omits the token."""
        if not (match := _CONTENT_URI_PATTERN.fullmatch(uri)):
            raise PermanentError(t"the messenger does not give bots access to it.")
        headers = _build_auth_headers((await self.ensure_login()).access_token)
        url = f"{self._url}/_matrix/client/v1/media/download/{match[1]}"
        return await download_file(
            self._client, url, limit, "Matrix", decryptor, headers=headers, follow_redirects=True
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def _discover_homeserver(self) -> None:
        """Validate the user id. Without MATRIX_HOMESERVER, read the URL from its domain's well-known document."""
        if not re.fullmatch(USER_ID_PATTERN, self.user_id):
            raise UsageError(t"MATRIX_USER_ID must hold the bot's full id, such as @bot:example.org.")
        if self._url:
            return
        server_name = self.user_id.partition(":")[2]
        with map_http_errors(server_name):
            document_url = f"https://{server_name.partition(':')[0]}/.well-known/matrix/client"
            response = await self._client.get(document_url, follow_redirects=True)
        match _decode_object(response):
            case {"m.homeserver": {"base_url": str(url)}} if url.startswith("https://"):
                self._url = url.rstrip("/")
            case _ if response.status_code == 404:
                self._url = f"https://{server_name}"
            case _:
                raise RetryableError(t"{server_name} does not name its Matrix server. Set MATRIX_HOMESERVER.")

    def _read_login(self) -> MatrixLogin | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._login_path.read_bytes(), type=MatrixLogin)
        return None

    def _compute_password_digest(self, access_token: str) -> str:
        return hmac.digest(access_token.encode(), self._password.encode(), "sha256").hex()

    async def _log_in(self, device_id: str) -> MatrixLogin:
        body = {
            "type": "m.login.password",
            "identifier": {"type": "m.id.user", "user": self.user_id},
            "password": self._password,
            "initial_device_display_name": "Talaria",
            **({"device_id": device_id} if device_id else {}),
        }
        result = _parse_login_response(await self._transmit("POST", build_path("login"), "", json=body))
        self._check_user_id(result["user_id"])
        token = result["access_token"]
        return MatrixLogin(result["device_id"], token, self._compute_password_digest(token))

    async def _fetch_token_login(self, access_token: str) -> MatrixLogin:
        result = _parse_login_response(await self._transmit("GET", build_path("account", "whoami"), access_token))
        self._check_user_id(result["user_id"])
        if not result.get("device_id"):
            raise TokenRejectedError(t"The access token in MATRIX_PASSWORD has no device.", _LOGIN_RETRY_SECONDS)
        return MatrixLogin(result["device_id"], access_token)

    def _check_user_id(self, user_id: str) -> None:
        if user_id != self.user_id:
            raise TokenRejectedError(t"The login belongs to {user_id}. Correct MATRIX_USER_ID.", _LOGIN_RETRY_SECONDS)

    async def _transmit(self, method: str, path: str, access_token: str, **options: Any) -> httpx2.Response:
        headers = options.pop("headers", {}) | _build_auth_headers(access_token)
        with map_http_errors("Matrix"):
            return await self._client.request(method, self._url + path, headers=headers, **options)


def _build_auth_headers(access_token: str) -> dict[str, str]:  # untranslated: an HTTP header
    return {"Authorization": f"Bearer {access_token}"} if access_token else {}


def _decode_object(response: httpx2.Response) -> Json:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(response.content, type=Json)
    return {}


def _parse_login_response(response: httpx2.Response) -> Json:
    try:
        result: Json = _parse_response(response)
    except PermanentError as error:
        raise TokenRejectedError(
            t"Cannot log in with MATRIX_USER_ID and MATRIX_PASSWORD. {error}", _LOGIN_RETRY_SECONDS
        ) from None
    return result


def _parse_response(response: httpx2.Response) -> Any:
    if response.is_success:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(response.content)
    raise _convert_error(response)


def _convert_error(response: httpx2.Response) -> TalariaError:
    status = response.status_code
    body = _decode_object(response)
    reason = " ".join(str(body[key]) for key in ("errcode", "error") if body.get(key))
    message = t"Matrix answered {status}: {reason or response.reason_phrase}"
    if status == 429:
        delay_text = response.headers.get("Retry-After", "")
        return RetryableError(
            message, int(delay_text) if delay_text.isdecimal() else body.get("retry_after_ms", 0) / 1000
        )
    if status < 500 and (body.get("errcode") or status == 413):
        return MatrixRequestError(message, body.get("errcode", ""))
    if status < 500:
        return RetryableError(t"No Matrix server answers at {response.url.host} ({status}). Check MATRIX_HOMESERVER.")
    return RetryableError(message)
