import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from support.scripted import ScriptedModel, make_call
from talaria import Agent, Approval, Outcome, ToolError, TurnError, tool
from talaria.core.errors import ModelError, TalariaError, UsageError
from talaria.core.events import Delta, Need, ToolFinished
from talaria.core.model import ResultMessage
from talaria.core.tools import Effects


@dataclass
class Item:
    title: str
    count: int = 1


@tool
def order(items: list[Item], speed: Literal["slow", "fast"] = "slow", note: str | None = None) -> dict:
    """Place an order.

    Args:
        items: What to buy,
            one entry each.
    """
    if not items:
        raise ToolError("Name at least one item.")
    return {"total": sum(item.count for item in items), "speed": speed}


def test_schema_is_derived_from_signature_and_docstring():
    item = {"title": {"type": "string"}, "count": {"type": "integer", "default": 1}}
    assert order.spec.description == "Place an order."
    assert order.spec.parameters["required"] == ["items"]
    assert order.spec.parameters["properties"] == {
        "items": {
            "type": "array",
            "items": {"type": "object", "properties": item, "required": ["title"]},
            "description": "What to buy, one entry each.",
        },
        "speed": {"enum": ["fast", "slow"], "default": "slow", "type": "string"},
        "note": {"type": "string"},
    }
    assert order([Item("tea")]) == {"total": 1, "speed": "slow"}


def test_run_continues_conversation_until_new_is_called(tmp_path):
    model = ScriptedModel(
        make_call("order", items=[]), make_call("order", items=[{"title": "tea", "count": 2}]), "Ordered."
    )
    with Agent(tmp_path / "home", model, [order], workspace=tmp_path) as agent:
        outcome = agent.run("Two teas")
        assert (str(outcome), outcome.steps, outcome.session_id) == ("Ordered.", 3, agent.session_id)
        assert model.results == ["Name at least one item.", '{"total":2,"speed":"slow"}']
        assert agent.run("Thanks").session_id == outcome.session_id
        agent.new()
        assert agent.run("Hello").session_id != outcome.session_id


def test_failed_turn_raises_turn_error(tmp_path):
    with Agent(tmp_path, ScriptedModel(ModelError("auth", "Wrong key."))) as agent, pytest.raises(TurnError) as error:
        agent.run("Hi")
    assert (error.value.outcome.status, error.value.outcome.reason) == ("failed", "Wrong key.")


async def test_async_tools_run_on_the_callers_loop_and_events_stream(tmp_path):
    caller_loop = asyncio.get_running_loop()

    async def same_loop() -> bool:
        return asyncio.get_running_loop() is caller_loop

    with Agent(tmp_path, ScriptedModel(make_call("same_loop"), "Yes."), [same_loop]) as agent:
        items = [item async for item in agent.astream("Is it?")]
        assert (await agent.arun("Again?")).text == "Yes."
    assert [item.text for item in items if isinstance(item, ToolFinished | Delta | Outcome)] == ["true", "Yes.", "Yes."]


@pytest.mark.parametrize(("decision", "result"), [(True, "sent"), (False, "did not agree"), ("Later.", "Later.")])
def test_approve_callback_decides_call(tmp_path, decision, result):
    send = tool(name="send", effects=Effects(needs=(Need("tool", "send"),)))(lambda: "sent")
    model = ScriptedModel(make_call("send"), "Done.")
    with Agent(tmp_path, model, [send], approve=lambda asked: decision) as agent:
        agent.run("Send it")
    assert result in model.results[0]


@pytest.mark.parametrize(("scope", "question_count"), [("conversation", 1), ("job", 2)])
def test_approval_lasts_only_for_an_offered_scope(tmp_path, scope, question_count):
    send = tool(name="send", effects=Effects(needs=(Need("tool", "send"),)))(lambda: "sent")
    model = ScriptedModel(make_call("send"), make_call("send"), "Done.")
    questions = []
    with Agent(tmp_path, model, [send], approve=lambda asked: questions.append(asked) or Approval(scope)) as agent:
        agent.run("Send it twice")
    assert (model.results, len(questions)) == (["sent", "sent"], question_count)


def test_closing_stream_stops_turn(tmp_path):
    async def hang():
        await asyncio.Event().wait()

    model = ScriptedModel(make_call("hang"), "Here.")
    with Agent(tmp_path, model, [hang]) as agent:
        for item in agent.stream("Hang"):
            if type(item).__name__ == "ToolStarted":
                break
        assert agent.run("There?").text == "Here."
    assert model.results == ["Stopped before it finished; it may be partly done."]


class Address(BaseModel):
    city: str


class Shipment(BaseModel):
    to: Address
    kilos: int = Field(1, gt=0)


def test_tool_accepts_and_returns_pydantic_models_and_paths(tmp_path):
    def ship(shipment: Shipment, label: Path) -> list[Shipment]:
        assert label.suffix == ".pdf"
        return [shipment]

    address = {"city": "杭州"}
    model = ScriptedModel(
        *(make_call("ship", shipment={"to": address, "kilos": n}, label="a.pdf") for n in (0, 2)), "Sent."
    )
    with Agent(tmp_path, model, [ship]) as agent:
        agent.run("Ship it")
    assert "greater than 0" in model.results[0]
    assert model.results[1] == '[{"to":{"city":"杭州"},"kilos":2}]'
    shipment = tool(ship).spec.parameters["properties"]["shipment"]
    assert shipment["properties"]["to"]["properties"] == {"city": {"type": "string"}}


def generate_lines():
    yield "one"


def accept_any_options(**options):
    return options


def accept_lock(lock: asyncio.Lock):
    return lock


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"tools": [lambda: 1]}, "Latin letters"),
        ({"tools": [tool(name="查询")(order.function)]}, "Latin letters"),
        ({"tools": [order, order]}, "another tool has the same name"),
        ({"tools": [generate_lines]}, "not yield"),
        ({"tools": [accept_any_options]}, "options"),
        ({"tools": [accept_lock]}, "Lock"),
        ({"tools": ["terminal"]}, "not a function"),
        ({"toolsets": ["fiel"]}, "Did you mean 'file'"),
        ({"workspace": "/no/such/directory"}, "there is no directory"),
        ({"approve": True}, "must be a function"),
        ({"model": 5}, "model must be"),
    ],
)
def test_constructor_rejects_invalid_arguments(tmp_path, arguments, expected):
    with pytest.raises(UsageError, match=expected):
        Agent(tmp_path, **arguments)


def test_system_exit_in_method_tool_becomes_its_result(tmp_path):
    class Shop:
        status = 3

        @tool
        def exit_program(self, increment: int):
            raise SystemExit(self.status + increment)

    model = ScriptedModel(make_call("exit_program", increment=1), "It failed.")
    with Agent(tmp_path, model, [Shop().exit_program]) as agent:
        assert agent.run("Go").text == "It failed."
    assert model.results == ["It ended by exiting with 4."]


class PromptedToolModel(ScriptedModel):
    """Calls the tool that the prompt names, and answers with its result."""

    async def complete(self, request, emit):
        last_message = request.messages[-1]
        self.set_script(
            last_message.text if isinstance(last_message, ResultMessage) else make_call(last_message.text.split()[-1])
        )
        return await super().complete(request, emit)


async def test_concurrent_conversations_have_separate_context_variables(tmp_path):
    user = ContextVar("user")
    barrier = asyncio.Barrier(2)

    async def wait_and_get_user():
        await barrier.wait()
        return user.get()

    def get_user():
        return user.get()

    async def handle_request(name):
        user.set(name)
        chat = agent.conversation()
        first = await chat.arun("wait_and_get_user")
        user.set(name.upper())
        return first.text, (await agent.conversation(first.session_id).arun("get_user")).text

    async with Agent(tmp_path, PromptedToolModel(), [wait_and_get_user, get_user]) as agent:
        assert await asyncio.gather(handle_request("ann"), handle_request("wei")) == [("ann", "ANN"), ("wei", "WEI")]
        assert agent.session_id is None


async def test_async_approve_accepts_true_and_rejects_other_objects(tmp_path):
    send = tool(name="send", effects=Effects(needs=(Need("tool", "send"),)))(lambda: "sent")
    answers = [object(), True]

    async def approve(asked):
        return answers.pop()

    async with Agent(tmp_path, PromptedToolModel(), [send], approve=approve) as agent:
        assert (await agent.arun("send")).text == "sent"
        with pytest.raises(UsageError, match="approve must return"):
            await agent.arun("send")


def test_a_tool_may_prompt_another_conversation_but_not_its_own(tmp_path):
    def prompt_same():
        return agent.run("inner").text

    def prompt_other():
        return agent.conversation().run("inner").text

    with Agent(tmp_path, PromptedToolModel(), [prompt_same, prompt_other, tool(name="inner")(lambda: "deep")]) as agent:
        assert "cannot prompt the conversation that waits" in agent.run("prompt_same").text
        assert agent.run("prompt_other").text == "deep"


async def test_close_ends_running_prompt_and_rejects_later_ones(tmp_path):
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    agent = Agent(tmp_path, PromptedToolModel(), [hang])
    running_task = asyncio.create_task(agent.arun("hang"))
    await started.wait()
    await agent.aclose()
    with pytest.raises(TalariaError, match="closed before"):
        await running_task
    with pytest.raises(UsageError, match="is closed"):
        agent.run("hang")
    with Agent(tmp_path, ScriptedModel("Here."), session_id=agent.session_id) as new_agent:
        assert new_agent.run("There?").text == "Here."


def test_continued_conversation_uses_workspace_and_rights_of_new_agent(tmp_path):
    model = ScriptedModel("Hi.")
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    with Agent(tmp_path / "home", model, workspace=tmp_path / "old") as agent:
        session_id = agent.run("Hi").session_id
    for name, options in {"a": {}, "b": {"read_only": True}, "c": {"toolsets": []}}.items():
        model.set_script(
            make_call("write_file", path=name, content="x"), make_call("order", items=[{"title": "tea"}]), "Done."
        )
        with Agent(
            tmp_path / "home", model, [order], workspace=tmp_path / "new", session_id=session_id, **options
        ) as agent:
            agent.run("Write")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("[on]*/*")] == ["new/a"]
    assert model.results[-1] == '{"total":1,"speed":"slow"}'
