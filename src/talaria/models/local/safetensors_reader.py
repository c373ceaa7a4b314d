"""Reads safetensors files using only numpy, which has no bfloat16 type."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

STORAGE_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


@dataclass(frozen=True)
class Tensor:
    name: str
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def iter_chunks(self, row_count: int) -> Iterator[NDArray[np.float32]]:
        """Yield the tensor as float32 matrices of at most `row_count` rows."""
        width = self.shape[-1]
        value_count = math.prod(self.shape)
        with self.file.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, value_count, row_count * width):
                raw = np.fromfile(file, STORAGE_DTYPES[self.dtype], min(row_count * width, value_count - start))
                yield self._to_float32(raw).reshape(-1, width)

    def read(self, rows: slice | NDArray[np.int64] = slice(None)) -> NDArray[np.float32]:
        """Return `rows` as float32. The file is memory-mapped, so other rows are not loaded and F32 is not copied."""
        mapped = np.memmap(self.file, STORAGE_DTYPES[self.dtype], "r", self.offset, self.shape)
        return self._to_float32(np.asarray(mapped)[rows])

    def _to_float32(self, raw: NDArray[Any]) -> NDArray[np.float32]:
        return (raw.astype("<u4") << 16).view("<f4") if self.dtype == "BF16" else np.require(raw, "<f4", "A")


def read_tensors(path: Path) -> Iterator[Tensor]:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(header_size, 2**26)))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        if 8 + header_size + end > file_size:
            raise ValueError(f"{path.name} is truncated")
        yield Tensor(name, path, 8 + header_size + start, entry["dtype"], tuple(entry["shape"]))
