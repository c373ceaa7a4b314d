"""Applies the web tools' permission checks to a skill's link that the model chose.

The skill is fetched before the `administer` call runs, where the call's context is available. The call's plan then
takes the fetched files, and never contacts the link itself.
"""

import re
from typing import TYPE_CHECKING, override
from urllib.parse import urlencode

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from talaria.admin.access import check_access
from talaria.core.errors import TalariaError, ToolError
from talaria.core.events import Need
from talaria.core.tools import Result
from talaria.runtime.operations import OperationContext
from talaria.skills.fetcher import FetchedSkill, SkillFetcher
from talaria.skills.references import SkillReference, parse_reference
from talaria.skills.selection import SkillChoiceError
from talaria.skills.service import SkillService
from talaria.skills.transport import SkillDownload, SkillTransport
from talaria.tools.web.egress_policy import EgressPolicy, PrivateHostError, get_url_needs, request_private_access
from talaria.tools.web.fetch import fetch_url
from talaria.tools.web.urls import get_host, parse_url
from talaria.util.http_transport import get_port

if TYPE_CHECKING:
    from talaria.runtime.scope import Context

_PLAIN_PATH = re.compile(r"[\w./-]{1,80}", re.ASCII)
_MAX_LISTED_PATHS = 60


class _AdministerArguments(Struct):
    action: str = ""
    name: str | None = None
    value: str | None = None


class _PolicyTransport(SkillTransport):
    """Authorizes each address as the web tools do. A configured hub may be private, and may redirect."""

    def __init__(self, ctx: Context, hub_urls: tuple[str, ...]) -> None:
        super().__init__(ctx.runtime)
        self._ctx = ctx
        self._hub_urls = hub_urls

    @override
    async def download_url(self, url: str) -> SkillDownload:
        if self._authorize_hub(url):
            return await super().download_url(url)
        result = await fetch_url(self._ctx, url)
        return SkillDownload(url, result.response.status_code, result.body, result.media_type)

    @override
    async def authorize_repository(self, url: str) -> tuple[str, ...]:
        """Authorize `url`, and return the settings that restrict git to the authorized addresses."""
        if self._authorize_hub(url):
            return ()
        parsed = parse_url(url)
        addresses = await EgressPolicy(self._ctx).authorize_url(parsed)
        address_list = ",".join(f"[{address}]" if address.version == 6 else str(address) for address in addresses)
        is_resolved = addresses and ":" not in get_host(parsed)
        pinned = [f"http.curloptResolve={get_host(parsed)}:{get_port(parsed)}:{address_list}"] if is_resolved else []
        return ("http.followRedirects=false", *pinned)

    def _authorize_hub(self, url: str) -> bool:
        """Return whether `url` is on a configured hub. Raise `ToolError` if it is and a rule denies it."""
        if not url.startswith(self._hub_urls):
            return False
        if (decision := self._ctx.evaluate_needs(Need("fetch", url))).action == "deny":
            raise ToolError(f"Refused: {decision.text}", "policy")
        return True


async def prefetch_link(ctx: Context) -> None:
    """Fetch the skill that the call in `ctx` proposes to install from a remote source, if any."""
    if reference := _find_reference(ctx):
        check_access(OperationContext.from_tool_context(ctx))
        prefetched = await _fetch_reference(ctx, reference)
        SkillService.of(ctx.runtime).prefetched_skills[ctx.scope.conversation.id] = reference.origin, prefetched


async def _fetch_reference(ctx: Context, reference: SkillReference) -> FetchedSkill | Result:
    """Return the skill, or the question that must be answered first. It is separate from the change's approval."""
    if not reference.url.startswith(("https://", "http://")):
        raise ToolError("Give an https:// link. For SSH, the user sends /skills install URL.", "arguments")
    hubs = ctx.runtime.settings.skills.hubs
    configured_urls = (hubs.skills_sh, hubs.clawhub, hubs.github) if reference.origin.kind in ("git", "clawhub") else ()
    hub_urls = tuple(f"{url.rstrip('/')}/" for url in configured_urls if url)
    if reference.url.startswith(hub_urls):
        decision = ctx.evaluate_needs(Need("fetch", reference.url))
    else:  # git sends the ref to the server, so it is checked as a part of the address
        query = f"?{urlencode({'ref': reference.origin.ref})}" if reference.origin.ref else ""
        decision = ctx.evaluate_needs(*get_url_needs(reference.url + query))
    if decision.action == "ask" and ctx.scope.rights.attended:
        return Result("", asked=replace(ctx.build_question(decision), restarts_call=True))
    if decision.action != "allow":
        raise ToolError(f"Refused: {decision.text}", "policy")
    try:
        return await SkillFetcher(ctx.runtime, _PolicyTransport(ctx, hub_urls)).fetch_skill(reference.origin)
    except PrivateHostError as error:
        return request_private_access(ctx, error)
    except ToolError:
        raise
    except SkillChoiceError as error:
        paths = ", ".join(filter(_PLAIN_PATH.fullmatch, error.paths[:_MAX_LISTED_PATHS]))
        raise ToolError(f"It has {len(error.paths)} skills. Give one as value: {paths}", "arguments") from None
    except TalariaError as error:  # its text may quote the server or the files
        return Result(f"No skill was installed. {error}", failed=True, untrusted=get_host(parse_url(reference.url)))


def _find_reference(ctx: Context) -> SkillReference | None:
    try:
        arguments = msgspec.json.decode(ctx.call.arguments, type=_AdministerArguments)
    except msgspec.DecodeError:
        return None
    if arguments.action != "install_skill":
        return None
    return parse_reference(ctx.runtime.settings.skills.hubs, arguments.name or "", path=(arguments.value or "").strip())
