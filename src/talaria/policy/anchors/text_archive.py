"""Holds the texts of a long conversation in memory, in compressed blocks."""

from dataclasses import dataclass

try:
    from compression.zstd import compress, decompress
except ImportError:  # Python can be built without Zstandard, which is several times faster
    from zlib import compress, decompress  # type: ignore[assignment]

_MIN_BLOCK_BYTES = 2**18


class TextArchive:
    """An append-only collection of texts. Reading them in order, or in reverse, decompresses each block once."""

    def __init__(self) -> None:
        self._compressed_blocks: list[bytes] = []
        self._open_block = bytearray()
        self._cached_block = (-1, b"")

    def add_text(self, text: str) -> ArchivedText:
        if len(self._open_block) >= _MIN_BLOCK_BYTES:
            self._compressed_blocks.append(compress(self._open_block, level=1))
            self._open_block = bytearray()
        start = len(self._open_block)
        self._open_block += text.encode(errors="surrogatepass")  # decoded JSON arguments can hold lone surrogates
        return ArchivedText(self, len(self._compressed_blocks), start, len(self._open_block))

    def load_block(self, index: int) -> bytes | bytearray:
        if index == len(self._compressed_blocks):
            return self._open_block
        if self._cached_block[0] != index:
            self._cached_block = index, decompress(self._compressed_blocks[index])
        return self._cached_block[1]


@dataclass(frozen=True, slots=True)
class ArchivedText:
    """A reference to a text in a `TextArchive`. Calling it returns the text."""

    archive: TextArchive
    block_index: int
    start: int
    end: int

    def __call__(self) -> str:
        return self.archive.load_block(self.block_index)[self.start : self.end].decode(errors="surrogatepass")
