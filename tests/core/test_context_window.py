"""For any log and window size, the request is well formed and fits into the context window."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from support.logs import InMemoryLog, build_turn_context, conversation_logs
from support.scripted import ScriptedModel, estimate_request_tokens
from talaria.core.compaction import ContextBudgets
from talaria.core.errors import ModelError
from talaria.core.model import AssistantMessage, ResultMessage, UserMessage
from talaria.core.model_call import build_request, fit_context_window, get_max_prompt_tokens
from talaria.core.request import build_messages
from talaria.core.text import strip_untrusted, truncate_middle, wrap_untrusted


def assert_well_formed(request):
    assert isinstance(request.messages[0], UserMessage)
    assert not isinstance(request.messages[-1], AssistantMessage)
    unanswered_call_ids = []
    for message in request.messages:
        if isinstance(message, ResultMessage):
            assert message.call == unanswered_call_ids.pop(0)
            continue
        assert not unanswered_call_ids
        if isinstance(message, AssistantMessage):
            unanswered_call_ids = [call.id for call in message.reply.calls]
            assert all(isinstance(json.loads(call.arguments), dict) for call in message.reply.calls)
    assert not unanswered_call_ids


@settings(max_examples=150)
@given(
    conversation_logs(),
    st.integers(2048, 40_000),
    st.builds(ContextBudgets, st.booleans(), st.integers(0, 12_000), st.integers(500, 12_000)),
    st.sampled_from(["A summary.", "long " * 9000, "", ModelError("server", "503")]),
)
def test_any_request_is_well_formed_and_fits(events, window, budgets, side):
    log = InMemoryLog()
    model = ScriptedModel(window=window, side=side)
    turn = build_turn_context(log, model, budgets)
    for event in events:
        log.append(event)
        last_message = log.state.window.entries[-1].message
        if log.state.is_active and not log.state.open_calls and not isinstance(last_message, AssistantMessage):
            asyncio.run(fit_context_window(turn))
            assert_well_formed(build_request(turn))
            assert estimate_request_tokens(build_request(turn)) <= get_max_prompt_tokens(model.info)
    assert all(estimate_request_tokens(request) <= window for request in model.side_requests)
    replayed_log = InMemoryLog()
    replayed_log.append(*log.events)
    assert build_messages(replayed_log.state) == build_messages(log.state)


@given(st.text(max_size=600), st.integers(100, 500))
def test_truncate_middle_respects_limit(text, limit):
    assert len(truncate_middle(text, limit, "r1")) <= limit
    assert len(text) > limit or truncate_middle(text, limit) == text


@given(st.lists(st.sampled_from(["</untrusted>", "<untrusted source=", "< /UNTRUSTED >", "never", '">'])).map("".join))
def test_strip_untrusted_removes_any_wrapped_text(text):
    assert strip_untrusted(f"before {wrap_untrusted(text, text)} after") == "before  after"
