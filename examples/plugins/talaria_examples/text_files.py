"""A memory provider plugin that keeps each fact in a text file.

Enable it with `memory: {provider: textfiles, base_url: "file:///srv/facts"}`.
"""

from datetime import datetime
from pathlib import Path

from talaria.memory.providers import Setup


class TextFileProvider:
    def __init__(self, setup: Setup) -> None:
        self._directory = Path.from_uri(setup.base_url)

    async def retain(self, space: str, key: str, text: str, at: datetime) -> None:
        (self._directory / space).mkdir(parents=True, exist_ok=True)
        (self._directory / space / f"{key}.txt").write_text(text, "utf-8")

    async def recall(self, space: str, query: str, limit: int) -> list[str]:
        terms = query.casefold().split()
        texts = [path.read_text("utf-8") for path in sorted((self._directory / space).glob("*.txt"))]
        return [text for text in texts if any(term in text.casefold() for term in terms)][:limit]

    async def forget(self, space: str, key: str) -> None:
        (self._directory / space / f"{key}.txt").unlink(missing_ok=True)

    async def close(self) -> None:
        """There is no connection to close."""
