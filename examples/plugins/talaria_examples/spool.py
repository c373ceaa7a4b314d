"""A channel plugin that exchanges text files. Enable it with `gateway: {channels: [spool], owners: ["spool:local"]}`.

Move a file NAME.txt into $SPOOL_DIRECTORY/in, and the reply appears in $SPOOL_DIRECTORY/out.
"""

import asyncio
from pathlib import Path
from typing import override

from talaria.channels.channel import Channel, ChannelContext, InboundEvent, MessagePart, PermanentError
from talaria.config.chat_address import Address
from talaria.core.errors import UsageError

POLL_INTERVAL_SECONDS = 0.5


class SpoolChannel(Channel):
    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        directory = setup.runtime.secrets.get("SPOOL_DIRECTORY")
        if not directory:
            raise UsageError("The spool channel needs SPOOL_DIRECTORY in .env.")
        self._input_directory = Path(directory, "in")
        self._output_directory = Path(directory, "out")

    @override
    async def listen(self) -> None:
        self._input_directory.mkdir(parents=True, exist_ok=True)
        self.setup.connected()
        while True:
            for path in sorted(self._input_directory.glob("*.txt")):
                event_id = f"{path.name}:{path.stat().st_mtime_ns}"
                text = path.read_text("utf-8-sig")
                self.setup.accept([InboundEvent(id=event_id, chat="local", user="local", private=True, text=text)])
                path.unlink()  # only after `accept` has stored it; a repeated id is ignored
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return [MessagePart(markdown)]

    @override
    async def send(self, to: Address, piece: MessagePart) -> str:
        if piece.file or piece.speech:
            raise PermanentError("The spool channel sends only text.")
        self._output_directory.mkdir(parents=True, exist_ok=True)
        path = self._output_directory / f"{piece.once}.txt"  # a retry overwrites the same file
        path.write_text(piece.text, "utf-8")
        return path.name
