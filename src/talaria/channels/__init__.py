"""Messenger integrations. The shared pipeline is in this package; each subpackage adapts one messenger's API.

Inbound: `Channel.listen` parses updates into `InboundEvent`s, `InboundDispatcher` persists them and dispatches them in
order, `MessageRouter` authorizes the sender, and `MessageHandler` submits the input to a conversation.

Outbound: `ChannelsFeature` writes the turn's result to the outbox, and `OutboxSender` splits it into `MessagePart`s and
passes them to `Channel.send`. `service.py` connects these components.
"""
