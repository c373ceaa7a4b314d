"""The durable queue of messages that channels have received and the gateway has not handled yet."""

from talaria.runtime.runtime import Runtime
from talaria.runtime.service import RuntimeService
from talaria.store.inbound_messages import InboundMessage as InboundMessage
from talaria.store.inbound_messages import InboundMessageStore


class InboundMessageService(RuntimeService):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.queue = InboundMessageStore(runtime.db)
