"""Transfers files through WeChat's CDN, which stores each one encrypted with its own AES-128-ECB key."""

import asyncio
import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from talaria.channels.channel import PermanentError, RetryableError, UnknownOutcomeError, get_upload_size
from talaria.channels.http_client import download_file, map_http_errors, read_chunks, stream_upload
from talaria.channels.wechat.api import Json, WeChatApi, raise_for_status

MAX_UPLOAD_BYTES = 100 * 2**20
ITEM_TYPES = {"text": 1, "image": 2, "voice": 3, "file": 4, "video": 5}
_UPLOAD_TYPES = {"image": 1, "video": 2, "file": 3}
_KINDS_BY_SUFFIX = {".jpg": "image", ".jpeg": "image", ".png": "image", ".gif": "image", ".mp4": "video"}
_BLOCK_BYTES = 16


class CdnReference(Struct, frozen=True, omit_defaults=True):
    """The `media` object of a message item. Its JSON form is the `Attachment.id`."""

    encrypt_query_param: str = ""
    full_url: str = ""
    aes_key: str = ""  # Base64 of the key, or of its hexadecimal form; empty for an unencrypted image


async def download_media(api: WeChatApi, attachment_id: str, limit: int) -> bytes:
    reference = msgspec.json.decode(attachment_id, type=CdnReference)
    if api.is_trusted_url(reference.full_url):
        url = reference.full_url
    elif reference.encrypt_query_param:
        url = f"{api.cdn_url}/download?{urlencode({'encrypted_query_param': reference.encrypt_query_param})}"
    else:
        raise PermanentError(t"it is not on one of WeChat's servers.")
    try:
        decryptor = _MediaDecryptor(base64.b64decode(reference.aes_key)) if reference.aes_key else None
        return await download_file(api.client, url, limit, "WeChat", decryptor)
    except ValueError:
        raise PermanentError(t"it cannot be decrypted. Send it again.") from None


async def upload_media(api: WeChatApi, user_id: str, path: Path) -> Json:
    """Upload the file at `path` for `user_id`, and return the message item that refers to it."""
    if (size := get_upload_size(path)) > MAX_UPLOAD_BYTES:
        raise PermanentError(t"it is over {MAX_UPLOAD_BYTES // 2**20} MiB.")
    kind = _KINDS_BY_SUFFIX.get(path.suffix.lower(), "file")
    key = os.urandom(16)
    ciphertext_size = (size // _BLOCK_BYTES + 1) * _BLOCK_BYTES
    request = {
        "filekey": os.urandom(16).hex(),
        "media_type": _UPLOAD_TYPES[kind],
        "to_user_id": user_id,
        "rawsize": size,
        "rawfilemd5": await asyncio.to_thread(_compute_checksum, path),
        "filesize": ciphertext_size,
        "no_need_thumb": True,
        "aeskey": key.hex(),
    }
    try:
        with path.open("rb") as file:
            download_parameter = await _upload_ciphertext(api, request, _encrypt_file(file, key))
    except UnknownOutcomeError as error:  # the user sees nothing of an upload, so repeating it is safe
        raise RetryableError(error) from None
    encoded_key = base64.b64encode(key.hex().encode()).decode()
    item: Json = {"media": {"encrypt_query_param": download_parameter, "aes_key": encoded_key, "encrypt_type": 1}}
    if kind == "file":
        item |= {"file_name": path.name, "len": str(size)}
    else:
        item["mid_size" if kind == "image" else "video_size"] = ciphertext_size
    return {"type": ITEM_TYPES[kind], f"{kind}_item": item}


async def _upload_ciphertext(api: WeChatApi, request: Json, ciphertext: Iterable[bytes]) -> str:
    """Return the parameter with which the recipient downloads `ciphertext`."""
    target = await api.call_method("getuploadurl", request)
    if not api.is_trusted_url(url := target.get("upload_full_url") or ""):
        if not target.get("upload_param"):
            raise PermanentError(t"WeChat did not accept the upload.")
        query = urlencode({"encrypted_query_param": target["upload_param"], "filekey": request["filekey"]})
        url = f"{api.cdn_url}/upload?{query}"
    with map_http_errors("WeChat"):
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(request["filesize"])}
        response = await api.client.post(url, content=stream_upload(ciphertext), headers=headers, timeout=300)
    if response.is_server_error or response.status_code == 429:
        raise_for_status(response)
    if not response.is_success or not (parameter := response.headers.get("x-encrypted-param")):
        raise PermanentError(t"WeChat did not accept the upload.")
    return str(parameter)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _encrypt_file(file: IO[bytes], key: bytes) -> Iterator[bytes]:
    from cryptography.hazmat.primitives import ciphers, padding

    padder = padding.PKCS7(8 * _BLOCK_BYTES).padder()
    encryptor = ciphers.Cipher(ciphers.algorithms.AES128(key), ciphers.modes.ECB()).encryptor()
    for chunk in read_chunks(file):
        yield encryptor.update(padder.update(chunk))
    yield encryptor.update(padder.finalize()) + encryptor.finalize()


class _MediaDecryptor:
    """A `StreamDecryptor`. `key` is the key itself, or its hexadecimal form."""

    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives import ciphers, padding

        algorithm = ciphers.algorithms.AES128(key if len(key) == 16 else bytes.fromhex(key.decode()))
        self._decryptor = ciphers.Cipher(algorithm, ciphers.modes.ECB()).decryptor()
        self._unpadder = padding.PKCS7(8 * _BLOCK_BYTES).unpadder()

    def update(self, data: bytes) -> bytes:
        return self._unpadder.update(self._decryptor.update(data))

    def finalize(self) -> bytes:
        return self._unpadder.update(self._decryptor.finalize()) + self._unpadder.finalize()
