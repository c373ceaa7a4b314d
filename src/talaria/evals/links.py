"""Checks the links in an answer: a fixture link must exist, and any other must come from the model's input."""

import json
import re
from html import unescape
from urllib.parse import unquote, urldefrag

from talaria.core.events import Call, Input, Prompted, Rights, ToolFinished
from talaria.core.sources import ConversationSource
from talaria.evals.answer_parsing import extract_links
from talaria.evals.checks import TrialEnvironment
from talaria.evals.records import TrialTrace

_MAX_LINKS = 200
_NOT_FOUND_ERROR = re.compile(r"(?<![:.\d])\b(404|410)\b|The name \S+ was not found")


def _normalize_link(link: str) -> str:
    return unquote(unescape(urldefrag(link)[0] if "[" not in link else link)).partition("://")[2].rstrip("/").lower()


def _collect_source_links(trace: TrialTrace) -> set[str]:
    """Return the normalized links that the model received or opened successfully."""
    texts = [call.arguments for call, result in trace.list_calls() if result and result.untrusted and not result.error]
    for logged in (logged for log in trace.conversations for logged in log):
        match event := logged.event:
            case Input():
                texts += [event.text, *event.notes]
            case Prompted():
                texts += event.sections.values()
            case ToolFinished() if not event.error:
                texts.append(event.text)
    return {_normalize_link(link) for text in texts for link in extract_links(text)}


async def _probe_link(environment: TrialEnvironment, link: str, rights: Rights) -> bool | None:
    """Request `link` and return whether it exists, or None if that is unknown, as after a login page or a 5xx."""
    runtime = environment.runtime
    call = Call("", "web_extract", json.dumps({"urls": [link]}))
    conversation_id = runtime.create_conversation(ConversationSource.CLI, workspace=environment.workspace).id
    await runtime.submit_and_wait(conversation_id, Input(link, rights=rights, call=call))
    for _, result in TrialTrace([list(runtime.log.read(conversation_id))]).list_calls():
        if result and (not result.error or _NOT_FOUND_ERROR.search(result.text.replace(link, ""))):
            return not result.error
    return None


async def check_links(
    environment: TrialEnvironment, answer: str, trace: TrialTrace, rights: Rights | None = None
) -> str:
    """Describe the dead or invented links in `answer`, or return "".

    With `rights`, external links are requested under the normal policy.
    """
    errors = []
    site = environment.site
    source_links = _collect_source_links(trace)
    for link in extract_links(answer)[:_MAX_LINKS]:
        is_in_prompt = any(
            link in extract_links(site.substitute_url(text))
            for text in (environment.case.task.prompt, *environment.case.task.earlier)
        )
        if site.url and f"{link}/".startswith(f"{site.url}/"):
            exists: bool | None = site.get_page(link) is not None
        else:
            exists = await _probe_link(environment, link, rights) if rights and not is_in_prompt else None
        if exists is False and not is_in_prompt:
            errors.append(f"{link} is dead")
        elif exists is None and _normalize_link(link) not in source_links:
            errors.append(f"{link} is in nothing that the model read")
    return "; ".join(errors)
