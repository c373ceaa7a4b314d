import gc
import weakref

from talaria.core.model import Request
from talaria.models.protocols.reply_builder import ReplyBuilder


def test_finished_builder_is_freed_without_garbage_collection():
    def emit(delta):
        pass

    builder = ReplyBuilder(Request(messages=()), emit)
    emit_reference = weakref.ref(emit)
    builder.add_text("<think>Hm.</think>Hello.")
    assert builder.build_reply("").text == "Hello."
    gc.disable()
    try:
        del builder, emit
        assert emit_reference() is None
    finally:
        gc.enable()
