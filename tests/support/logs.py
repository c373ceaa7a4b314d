"""Hypothesis strategies for conversation logs, and an in-memory log."""

import json

from hypothesis import strategies as st

from talaria.core.events import Call, Image, Input, Notice, Reply, ToolFinished, TurnEnded
from talaria.core.model import Request, discard_delta
from talaria.core.state import ConversationState
from talaria.core.turn import TurnContext

texts = st.builds(
    str.__mul__,
    st.sampled_from(["word ", "Никогда так. ", "字", '"\\\n', "🦉"]),
    st.sampled_from([1, 3, 60, 900, 6000]),
)
images = st.sampled_from([(), (), (), (Image("image/png", b"\x89PNG\r\n"),)])


@st.composite
def conversation_logs(draw):
    events = []
    call_count = 0
    for _ in range(draw(st.integers(1, 4))):
        events.append(Input(draw(texts), draw(images)))
        for _ in range(draw(st.integers(0, 5))):
            call_ids = [f"c{(call_count := call_count + 1)}" for _ in range(draw(st.integers(1, 3)))]
            calls = tuple(Call(call_id, "work", json.dumps({"text": draw(texts)})) for call_id in call_ids)
            events.append(Reply(draw(st.just("") | texts), calls, draw(st.just("") | texts)))
            for call_id in draw(st.permutations(call_ids)):
                pin = draw(st.sampled_from(["", "", "", "todo"]))
                events.append(
                    ToolFinished(call_id, "work", draw(st.just("") | texts), call_id, images=draw(images), pin=pin)
                )
            events += draw(st.sampled_from([[], [], [Input("and this")], [Notice("stuck", "Try another way.")]]))
        events += draw(st.sampled_from([[Reply("Done."), TurnEnded("completed")], [TurnEnded("interrupted")]]))
    return [*events, Input(draw(texts))]


class InMemoryLog:
    def __init__(self):
        self.state = ConversationState()
        self.events = []

    def append(self, *events):
        for event in events:
            self.events.append(event)
            self.state.apply_event(event)

    def get_specs(self):
        return ()


def build_turn_context(log, model, budgets):
    async def get_summary_model():
        return model

    return TurnContext(log, log, model, get_summary_model, None, discard_delta, Request(messages=()), budgets=budgets)
