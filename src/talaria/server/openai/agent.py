"""Serves the agent as a model, over OpenAI's Chat Completions and Responses APIs."""

import hashlib
import os
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Logged, TurnEnded
from talaria.core.text import format_suggestion, truncate_line
from talaria.runtime.outcome import read_outcome
from talaria.runtime.runtime import Runtime
from talaria.server.auth import ApiCaller
from talaria.server.errors import HttpError
from talaria.server.openai import chat
from talaria.server.openai.background_tasks import is_background_task, run_background_task
from talaria.server.openai.chat import ModelCard, ModelList
from talaria.server.openai.chunks import ReplyChunks, collect_reply
from talaria.server.openai.conversation_matching import ClientThread, continue_or_fork
from talaria.server.openai.request_types import ChatRequest, ConversationReference, ResponsesRequest
from talaria.server.openai.responses import ResponseEventEncoder, ResponseObject
from talaria.server.openai.turn import AgentTurn, convert_outcome
from talaria.server.route import HEADER, IdempotencyKey, Name, RequestContext, build_json_response, route
from talaria.server.sse import MEDIA_TYPE, EventStreamResponse, ServerSentEvent

ConversationId = Annotated[str, Meta(description="Store the history on the server, under this id."), HEADER]
_CLIENT_TOOLS_ERROR = (
    "The agent runs its own tools and never returns a call. For your tools, use the proxy at /proxy/v1."
)


def _get_callers_by_model(call: RequestContext) -> dict[str, ApiCaller]:
    """Return a caller for each model name: `talaria` for the current profile, and `talaria:NAME` for the others."""
    caller = call.caller
    name = call.app.bind_config.model
    other_profiles = (profile for profile, home in caller.profiles().items() if home != caller.home)
    return {name: caller} | {f"{name}:{profile}": caller.with_profile(profile) for profile in other_profiles}


def _select_profile(call: RequestContext, model: str) -> RequestContext:
    """Return `call` bound to the profile that `model` names. Raise 404 for an unknown model."""
    if model in ("", call.app.bind_config.model):
        return call
    callers = _get_callers_by_model(call)
    if model not in callers:
        message = f"There is no model {truncate_line(model)!r}. {format_suggestion(model[:99], callers)}"
        raise HttpError(404, "model_not_found", message)
    return call.with_caller(callers[model])


@route("GET /v1/models", "chat", operation_id="agent_models")
async def list_models(call: RequestContext) -> ModelList:
    """List the models. There is one for each profile."""
    return ModelList([ModelCard(name, int(call.app.started_at)) for name in _get_callers_by_model(call)])


@route("GET /v1/models/{model}", "chat", operation_id="agent_model")
async def get_model(call: RequestContext, model: Name) -> ModelCard:
    """Get one model."""
    _select_profile(call, model)
    return ModelCard(model, int(call.app.started_at))


@route("POST /v1/chat/completions", "chat", responses=chat.RESPONSE_TYPES, operation_id="agent_completions")
async def create_chat_completion(
    call: RequestContext,
    body: ChatRequest,
    idempotency_key: IdempotencyKey = "",
    x_talaria_conversation: ConversationId = "",
) -> Response:
    """Run one turn of the agent, with its tools, memory and skills. It asks only with `server.attended`."""
    call = _select_profile(call, body.model)
    model = body.model or call.app.bind_config.model
    if is_background_task(body.to_messages()):
        return await chat.build_completion_response(call, body, model, await run_background_task(call, body))
    if body.tool_choice not in (None, "auto", "none"):
        raise UsageError(_CLIENT_TOOLS_ERROR)
    requested_id = x_talaria_conversation or call.request.headers.get("x-hermes-session-id")
    thread = ClientThread(call.runtime, body.to_messages(), (call.caller.actor.id, body.user or ""))
    key = f"chat:{_generate_token(call, idempotency_key, (requested_id, body.messages))}"
    turn = AgentTurn(call, thread, key, body.reasoning_effort, body.schema, bool(idempotency_key))
    conversation = await _start_turn(
        turn, lambda: thread.open_conversation(requested_id) if requested_id else thread.match_conversation()
    )
    chunks = turn.stream_chunks(conversation, live=bool(body.stream))
    return await chat.build_completion_response(call, body, model, chunks, {"x-talaria-conversation": conversation})


@route(
    "POST /v1/responses",
    "chat",
    responses={"application/json": ResponseObject, MEDIA_TYPE: ServerSentEvent},
    operation_id="agent_respond",
)
async def create_response(
    call: RequestContext, body: ResponsesRequest, idempotency_key: IdempotencyKey = ""
) -> Response:
    """Run one turn of the agent. `previous_response_id` or `conversation` continues a conversation."""
    if body.tool_choice not in (None, "auto", "none"):
        raise UsageError(_CLIENT_TOOLS_ERROR)
    call = _select_profile(call, body.model)
    if is_background_task(body.to_messages()):
        response = ResponseObject(f"resp_{os.urandom(16).hex()}", body.model or call.app.bind_config.model)
        return await _send_response(call, body, response, await run_background_task(call, body), {})
    previous_id = body.previous_response_id
    requested_id = body.conversation.id if isinstance(body.conversation, ConversationReference) else body.conversation
    thread = ClientThread(call.runtime, body.to_messages(), (call.caller.actor.id, body.user or ""))
    if previous_id and (requested_id or thread.history):
        raise UsageError(t"With `previous_response_id`, send only the new messages, and no `conversation`.")
    response_id = f"resp_{_generate_token(call, idempotency_key, (requested_id, previous_id, body.input))}"
    survives_disconnect = bool(idempotency_key or body.background)
    effort = body.reasoning.effort if body.reasoning else None
    turn = AgentTurn(call, thread, response_id, effort, body.schema, survives_disconnect, bool(body.background))

    def select_conversation() -> str:
        if not previous_id:
            return thread.open_conversation(requested_id) if requested_id else thread.match_conversation()
        previous_conversation, turn_end = _find_turn(call.runtime, previous_id)
        if turn_end is None:
            return previous_conversation
        return continue_or_fork(call.runtime, previous_conversation, turn_end.seq)

    conversation = await _start_turn(turn, select_conversation)
    response = ResponseObject(response_id, body.model or call.app.bind_config.model, previous_response_id=previous_id)
    headers = {"x-talaria-conversation": conversation}
    if body.background and not body.stream:
        return build_json_response(response, headers=headers)
    return await _send_response(call, body, response, turn.stream_chunks(conversation, live=bool(body.stream)), headers)


async def _send_response(
    call: RequestContext, body: ResponsesRequest, response: ResponseObject, chunks: ReplyChunks, headers: dict[str, str]
) -> Response:
    if body.stream:
        encoder = ResponseEventEncoder(response)
        frames = encoder.stream_frames(chunks)
        return await EventStreamResponse(call, frames, encoder.encode_failure, headers).wait_for_first_frame()
    reply = await call.run_while_connected(collect_reply(chunks))
    return build_json_response(response.with_reply(reply), headers=headers)


@route("GET /v1/responses/{id}", "chat", operation_id="agent_response")
async def get_response(call: RequestContext, id: Name) -> ResponseObject:
    """Get a response from the last 30 days, finished or not. For another profile's, send X-Talaria-Profile."""
    conversation, turn_end = _find_turn(call.runtime, id)
    response_object = ResponseObject(id, call.app.bind_config.model)
    if turn_end is None:
        return response_object
    outcome = read_outcome(call.runtime.log, conversation, turn_end)
    response_object.created_at = int(turn_end.at - outcome.seconds)
    try:
        return response_object.with_reply(convert_outcome(outcome))
    except HttpError as error:
        return response_object.with_error(error)


def _generate_token(call: RequestContext, idempotency_key: str, content: object) -> str:
    if not idempotency_key:
        return os.urandom(16).hex()
    return hashlib.sha256(msgspec.json.encode((call.caller.actor.id, idempotency_key, content))).hexdigest()[:32]


async def _start_turn(turn: AgentTurn, select_conversation: Callable[[], str]) -> str:
    """Submit `turn` unless its key was accepted before, and return its conversation's id.

    `select_conversation` runs in the same transaction, so a rejected message leaves no new conversation.
    """
    runtime = turn.call.runtime
    if not runtime.inbox.get_receipt(turn.key):
        await turn.call.app.throttle_turn_start(runtime)
    if receipt := runtime.inbox.get_receipt(turn.key):
        conversation = receipt.conversation
    else:
        with runtime.db.transaction():
            conversation = select_conversation()
            turn.submit_input(conversation)
    await runtime.db.wait_for_sync()
    return conversation


def _find_turn(runtime: Runtime, id: str) -> tuple[str, Logged | None]:
    """Return the conversation of the response `id`, and the `TurnEnded` event of its turn if it has ended."""
    receipt = runtime.inbox.get_receipt(id) if id.startswith("resp_") else None
    if not receipt:
        raise NotFoundError(t"There is no response {truncate_line(id)!r}.")
    later_events = list(runtime.log.read(receipt.conversation, receipt.seq)) if receipt.seq else []
    return receipt.conversation, next((logged for logged in later_events if isinstance(logged.event, TurnEnded)), None)
