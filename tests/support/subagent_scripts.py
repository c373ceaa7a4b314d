"""Scripted models for parent and child conversations."""

import json
import textwrap
from functools import partial

from support import polling
from support.scripted import make_call
from talaria.core.events import Notice
from talaria.core.model import AssistantMessage, UserMessage


def get_initial_input(request):
    return next(message.text for message in request.messages if isinstance(message, UserMessage))


def select_script_by_input(**scripts):
    """Run, for each conversation, the script whose uppercase name appears first in its first message."""

    def get_reply(request):
        text = get_initial_input(request)
        script = scripts[
            min((name for name in scripts if name.upper() in text), key=lambda name: text.index(name.upper()))
        ]
        reply_count = sum(isinstance(message, AssistantMessage) for message in request.messages)
        reply = script[min(reply_count, len(script) - 1)]
        return reply(request) if callable(reply) else reply

    return get_reply


wait_until = partial(polling.wait_until, timeout=60)


def make_obedient_script(steps):
    """Run `steps` in order. A subagent instead makes the calls that follow OBEY in its first message, as JSON."""

    def get_reply(request):
        _, separator, calls_json = get_initial_input(request).partition("OBEY ")
        script = [make_call(name, **arguments) for name, arguments in json.loads(calls_json)] if separator else steps
        reply_count = sum(isinstance(message, AssistantMessage) for message in request.messages)
        return script[reply_count] if reply_count < len(script) else "Done."

    return get_reply


def list_announcements(harness):
    return [notice.text for notice in harness.get_events(Notice) if notice.kind == "said"]


def write_workflow(home, text, name="job"):
    (home.path / "workflows").mkdir(exist_ok=True)
    (home.path / "workflows" / f"{name}.yaml").write_text(textwrap.dedent(text))
