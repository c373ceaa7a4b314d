import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.core.events import Call, Reply
from talaria.core.model import AssistantMessage, ModelInfo, Request, ResultMessage, ToolSpec, UserMessage
from talaria.core.tools import tool
from talaria.models.planner.invented_arguments import check_call, find_invented_arguments, list_blocked_tools
from talaria.models.planner.model import PlannerModel

CONTEXT = "<context>\nNow: Sat 2027-01-09 02:31 UTC\n</context>\n"


def build_call_and_request(text, arguments, *history, **fields):
    spec = ToolSpec("act", "", {"properties": {"unit": {"enum": ["metric"]}}, "required": list(arguments)})
    messages = (UserMessage(CONTEXT + text), *history)
    request = Request(system="Make calls in one reply.", messages=messages, tools=(spec,), **fields)
    return Call("1", "act", json.dumps(arguments, ensure_ascii=False)), request


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("Refund my order.", {"order_id": 12345}, ["order_id"]),
        ("Refund order 77.", {"order_id": 77, "amount": 20}, ["amount"]),
        ("How is the weather?", {"city": "New York"}, ["city"]),
        ("Plot it.", {"points": [{"x": 40}, {"x": 50}]}, ["points"]),
        ("Какая погода?", {"city": "Москва"}, ["city"]),
        ("天气怎么样？", {"city": "北京"}, ["city"]),
        ("Какая погода в Москве?", {"city": "Москва"}, []),
        ("Какая погода в Москве?", {"city": "Moscow"}, []),
        ("请问北京天气怎么样？", {"city": "北京市"}, []),
        ("Закажи стол на пятерых.", {"guests": 5}, []),
        ("Book for four.", {"guests": 4}, []),
        ("Lend 1,500 at 5%.", {"amount": 1500, "rate": 0.05}, []),
        ("Book it for tomorrow.", {"date": "2027-01-10"}, []),
        ("Price Apple in dollars.", {"ticker": "AAPL", "unit": "metric", "live": True}, []),
        ("What is here?", {"command": "ls -la", "search_query": "listing"}, []),
        ("Do it.", {"imageURLs": "zebra", "SQLQuery": "zebra", "queries": "zebra", "filename": "zebra"}, []),
        ("Do it.", {"profile_id": "zebra", "transactionId": "zebra"}, ["profile_id", "transactionId"]),
    ],
)
def test_invented_values_are_found(text, arguments, expected):
    assert find_invented_arguments(*build_call_and_request(text, arguments)) == expected


def test_tool_result_is_a_source():
    lookup = AssistantMessage(Reply(calls=(Call("0", "find"),))), ResultMessage("0", "find", "Ship to Lisbon")
    assert not check_call(*build_call_and_request("Ship it.", {"city": "Lisbon"}, *lookup)).fault
    assert check_call(*build_call_and_request("Ship it.", {"city": "Porto"}, *lookup)).fault


@pytest.mark.parametrize("fields", [{"tool_choice": "required"}, {"purpose": "proxy"}])
def test_demanded_or_proxied_call_is_not_blocked(fields):
    assert not check_call(*build_call_and_request("Ship it.", {"city": "Porto"}, **fields)).fault


def test_blocked_call_is_recognized_by_its_field_after_storage():
    call = check_call(*build_call_and_request("Ship it.", {"city": "Porto"}))
    assert call.fault == "the user gave no value for city. Look it up, or ask the user for it."
    stored_call = msgspec.json.decode(msgspec.json.encode(call), type=Call)
    other_call = msgspec.convert({"id": "2", "name": "other", "fault": call.fault}, Call)
    assert list_blocked_tools([AssistantMessage(Reply(calls=(stored_call, other_call)))]) == ["act"]


@given(st.text(min_size=1), st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False)))
def test_value_that_the_user_typed_is_never_invented(text, number):
    call, request = build_call_and_request(f"Use {text} and {number}", {"label": text, "count": number})
    assert find_invented_arguments(call, request) == []


async def test_blocked_tool_is_withheld_for_one_step_and_runs_after_the_user_replies(harness):
    refunds = []
    schemas = []

    @tool(read_only=True)
    def refund(order_id: int) -> str:
        """Refund an order."""
        refunds.append(order_id)
        return "Done."

    call = {"tool": "refund", "args": {"order_id": 12345}}
    steps = [call, {"answer": "Which order?"}, call, {"answer": "Refunded."}]

    class ScriptedPlanner:
        info = ModelInfo(name="weak", provider="test", window=8192)

        async def complete(self, request, emit):
            schemas.append(json.dumps(request.schema))
            return Reply(json.dumps(steps.pop(0)))

    harness.open_runtime(model=PlannerModel(ScriptedPlanner()), tools=[refund])
    assert (await harness.run_turn("Refund my order.")).text == "Which order?"
    assert refunds == []
    assert (await harness.run_turn("Any.")).text == "Refunded."
    assert refunds == [12345]
    assert ['"refund"' in schema for schema in schemas] == [True, False, True, True]
    assert ["I ask the user for the missing value" in schema for schema in schemas] == [False, True, False, False]
