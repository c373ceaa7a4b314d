"""Encrypts and decrypts the files of an encrypted room chunk by chunk, with AES-256-CTR and a SHA-256 digest."""

import base64
import hashlib
from collections.abc import Iterable, Iterator

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from nio.crypto.attachments import encrypted_attachment_generator

from talaria.channels.matrix.api import Json


class AttachmentEncryptor:
    def __init__(self) -> None:
        self.key_fields: Json = {}  # the message's `file` object without its URL; set after the last chunk

    def encrypt_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for item in encrypted_attachment_generator(chunks):
            if isinstance(item, dict):
                self.key_fields = item
            else:
                yield item


class AttachmentDecryptor:
    """A `StreamDecryptor`, which matrix-nio lacks. Its arguments are in Base64, as in a message's `file` object."""

    def __init__(self, key: str, iv: str, digest: str) -> None:
        self._decryptor = Cipher(algorithms.AES256(_decode_base64(key)), modes.CTR(_decode_base64(iv))).decryptor()
        self._expected_digest = _decode_base64(digest)
        self._hash = hashlib.sha256()

    def update(self, data: bytes) -> bytes:
        self._hash.update(data)
        return self._decryptor.update(data)

    def finalize(self) -> bytes:
        if self._hash.digest() != self._expected_digest:
            raise ValueError("the ciphertext does not match its SHA-256 digest")  # untranslated: never shown
        return self._decryptor.finalize()


def _decode_base64(text: str) -> bytes:
    """Decode `text` in the standard or the URL-safe alphabet, with or without padding."""
    return base64.urlsafe_b64decode(text.replace("+", "-").replace("/", "_") + "=" * (-len(text) % 4))
