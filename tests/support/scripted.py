"""A model that returns scripted replies, for tests that need no HTTP provider."""

import inspect
import json

from talaria.core.context_window import estimate_message_tokens
from talaria.core.events import Call, Delta, Reply, Usage
from talaria.core.model import AssistantMessage, ModelInfo, ResultMessage
from talaria.core.text import estimate_tokens


def make_call(tool, /, **arguments):
    return Call("", tool, json.dumps(arguments, ensure_ascii=False))


def estimate_request_tokens(request):
    """Return the local estimate of the tokens in `request`."""
    tools = sum(estimate_tokens(spec.description + json.dumps(spec.parameters)) for spec in request.tools)
    return estimate_tokens(request.system) + tools + sum(map(estimate_message_tokens, request.messages))


def get_latest_results(request):
    """Return the texts of the tool results after the last reply in `request`."""
    texts = []
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            texts = []
        elif isinstance(message, ResultMessage):
            texts.append(message.text)
    return texts


class ScriptedModel:
    """Returns one step per request, and repeats the last step.

    A step is text, a call, a list of calls, a `Reply`, an exception, or a function that returns one of these for the
    request. Requests without tools, such as summaries, get the step `side` and are recorded in `side_requests`.
    """

    def __init__(self, *steps, side="Summary of the earlier work.", window=200_000, vision=False):
        self.info = ModelInfo(name="scripted", provider="test", window=window, vision=vision)
        self.side = side
        self.side_requests = []
        self.set_script(*steps)

    def set_script(self, *steps):
        self.steps = steps or ("Done.",)
        self.requests = []

    @property
    def results(self):
        """Every tool result in the order in which it first reached the model."""
        return [text for request in self.requests for text in get_latest_results(request)]

    async def complete(self, request, emit):
        if request.tools:
            step = self.steps[min(len(self.requests), len(self.steps) - 1)]
            self.requests.append(request)
        else:
            step = self.side
            self.side_requests.append(request)
        if callable(step):
            step = step(request)
        if inspect.isawaitable(step):
            step = await step
        if isinstance(step, Exception):
            raise step
        if isinstance(step, Reply):
            return step
        usage = Usage(input=estimate_request_tokens(request), output=20)
        if isinstance(step, str):
            emit(Delta("text", step))
            return Reply(step, usage=usage, model="scripted")
        return Reply(calls=(step,) if isinstance(step, Call) else tuple(step), usage=usage, model="scripted")
