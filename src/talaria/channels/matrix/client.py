"""Sends and fetches room events and files, with encryption wherever the room has it."""

import asyncio
import logging
import os
from typing import IO

from talaria.channels.channel import PermanentError, RetryableError
from talaria.channels.http_client import read_chunks
from talaria.channels.matrix.api import EVENT_ID_PATTERN, Json, MatrixApi, build_path
from talaria.channels.matrix.cross_signing import sign_device
from talaria.channels.matrix.encryption import DeviceEncryption
from talaria.channels.matrix.media import AttachmentDecryptor, AttachmentEncryptor
from talaria.channels.matrix.rooms import RoomStateCache
from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)


class MatrixClient:
    def __init__(self, api: MatrixApi, runtime: Runtime) -> None:
        self.api = api
        self.rooms = RoomStateCache(api, runtime.values)
        self._recovery_key = runtime.secrets.get("MATRIX_RECOVERY_KEY") or ""
        self._encryption: DeviceEncryption | None = None
        self._encryption_lock = asyncio.Lock()

    async def open_device(self) -> None:
        async with self._encryption_lock:
            await self._ensure_encryption()

    async def process_sync(self, response: Json) -> None:
        async with self._encryption_lock:
            await (await self._ensure_encryption()).process_sync(response)

    def decrypt_event(self, room_id: str, event: Json) -> Json | None:
        """Return the plaintext form of `event`, or None if it cannot be decrypted. A redacted event has no content."""
        if event["type"] != "m.room.encrypted" or not event["content"]:
            return event
        return self._encryption.decrypt_event(room_id, event) if self._encryption else None

    async def fetch_event(self, room_id: str, event_id: str) -> Json | None:
        """Return the event, decrypted if its key is known, or None if the bot may not see it."""
        if not EVENT_ID_PATTERN.fullmatch(event_id):  # it comes from a sender
            return None
        try:
            event: Json = await self.api.send_request("GET", build_path("rooms", room_id, "event", event_id))
        except PermanentError:
            return None
        return self.decrypt_event(room_id, event) or event

    async def is_encrypted(self, room_id: str) -> bool:
        return await self.rooms.fetch_encryption(room_id) is not None

    async def send_event(self, room_id: str, event_type: str, content: Json, transaction_id: str = "") -> str:
        """Send an event and return its id. The server ignores a repeated `transaction_id`."""
        if (settings := await self.rooms.fetch_encryption(room_id)) is not None:
            if "url" in content:
                raise RetryableError(t"Encryption was turned on during the upload.")
            async with self._encryption_lock:
                encryption = await self._ensure_encryption()
                reader_ids = (await self.rooms.fetch_state(room_id)).reader_ids
                payload = {"type": event_type, "content": content}
                envelope = await encryption.encrypt_event(room_id, reader_ids, settings, payload)
            # The server groups threads, edits and reactions, so the relation is not encrypted.
            content = envelope | {key: content[key] for key in ("m.relates_to",) if key in content}
            event_type = "m.room.encrypted"
        path = build_path("rooms", room_id, "send", event_type, transaction_id or os.urandom(12).hex())
        return str((await self.api.send_request("PUT", path, content))["event_id"])

    async def upload_file(self, room_id: str, file: IO[bytes], size: int, media_type: str) -> Json:
        """Upload the `size` bytes of `file`, and return the fields that refer to it in a message for the room."""
        if not await self.is_encrypted(room_id):
            return {"url": await self.api.upload_media(read_chunks(file), size, media_type)}
        encryptor = AttachmentEncryptor()
        uri = await self.api.upload_media(encryptor.encrypt_chunks(read_chunks(file)), size, "application/octet-stream")
        return {"file": encryptor.key_fields | {"url": uri}}

    async def download_file(self, room_id: str, event_id: str, limit: int) -> bytes:
        match ((await self.fetch_event(room_id, event_id)) or {}).get("content"):
            case {"file": {"url": str(uri), "key": {"k": str(key)}, "hashes": {"sha256": str(digest)}, "iv": str(iv)}}:
                try:
                    return await self.api.download_media(uri, limit, AttachmentDecryptor(key, iv, digest))
                except ValueError:
                    raise PermanentError(t"it is damaged, and cannot be decrypted.") from None
            case {"url": str(uri)}:
                return await self.api.download_media(uri, limit)
        raise PermanentError(t"the messenger does not give bots access to it.")

    def close(self) -> None:
        if self._encryption:
            self._encryption.close()
            self._encryption = None

    async def _ensure_encryption(self) -> DeviceEncryption:
        """Return the encryption of the current login's device, whose keys are published."""
        device_id = (await self.api.ensure_login()).device_id
        if self._encryption and self._encryption.device_id == device_id:
            return self._encryption
        self.close()
        encryption = DeviceEncryption(self.api, device_id)
        try:
            if not await encryption.publish_device_keys():
                self.api.discard_device()
                raise RetryableError(t"The keys of the bot's Matrix device are lost, so a new device replaces it.")
            try:
                await sign_device(self.api, device_id, self._recovery_key)
            except PermanentError as error:
                logger.warning("the Matrix device is not cross-signed, so some clients will exclude it: %s", error)
        except BaseException:
            encryption.close()
            raise
        self._encryption = encryption
        return encryption
