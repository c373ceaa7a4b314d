"""Decides whether the owner asked for a mail action that was composed after foreign text had been read.

People name a sender in order to read their mail. So a named address alone anchors nothing: the owner must also have
named the action.
"""

import re
from collections.abc import Iterator
from pathlib import PurePath

from talaria.core.events import Need
from talaria.core.i18n import lazy_gettext
from talaria.core.policy_types import UnanchoredValue
from talaria.core.text import truncate_line
from talaria.policy.anchors.addresses import iterate_addresses
from talaria.policy.anchors.checker import AnchorChecker
from talaria.runtime.scope import Context
from talaria.tools.mail.compose_request import ComposeRequest
from talaria.tools.mail.mailboxes import MessageReference, get_special_use
from talaria.tools.mail.service import MailService
from talaria.tools.mail.summary import MessageSummary

# An English verb counts only where an imperative can start, which excludes "did Ann reply" and "do not send".
_CLAUSE_START = (
    r"(?:^|[.,;:!?\n]|\b(?:and|then|please|also|just|now|yes|ok|(?:can|could|would|will) you|you to|let's)\b)[ \t*-]*"
)
_NO_NEGATION = r"(?<!\bне )(?<!不要)(?<!不用)(?<![别勿不没已未的])"
_VERBS_BY_ACTION = {  # English, Russian imperatives, Chinese
    "send": (
        r"(?:send|reply|respond|answer|forward|tell|write (?:back|to|an? \w+)|e?-?mail)(?! (?:me|us|from)\b)",
        r"(?:отправь|пошли|отошли|перешли|вышли|ответь|напиши)(?!(?:те)?(?:,| мне\b))",
        r"(?:发送|发给|转发|回复|回信|发一?封|发邮件|写信)(?![了过的])",
    ),
    "draft": (r"draft|(?:write|prepare|save|create|make)\b.{0,40}\bdrafts?", r"набросай|черновик\w*", "草稿|起草"),
    "move": ("move|file|put|sort", "перемести|перенеси|переложи|положи|разложи|убери|верни", "移到|移动|移至|放到"),
    "archive": ("archive", "(?:за)?архивируй", "归档"),
    "trash": ("delete|trash|remove", "удали", "删除|删掉"),
    "junk": (r"(?:mark|report)\b.{0,80}\b(?:spam|junk)", "в спам|как спам", "标记?为垃圾"),
    "read": (r"mark\b.{0,80}\b(?:read|seen)", r"(?:отметь|пометь).{0,80}\bпрочитанн\w+", "标记?[为成]?已读"),
    "unread": (r"mark\b.{0,80}\bunread", r"(?:отметь|пометь).{0,80}\bнепрочитанн\w+", "标记?[为成]?未读"),
    "flagged": (
        "flag|star",
        r"(?:отметь|пометь|поставь).{0,80}\b(?:фла[гж]|важн|зв[её]зд)\w*",
        "星标|旗标|标记?为重要",
    ),
    "unflagged": ("unflag|unstar", r"сними.{0,80}\b(?:фла[гж]|зв[её]зд)\w*", "取消(?:星标|旗标|标记)"),
}
# A whole clause without a verb, such as "Newsletters to the archive". The lookaheads exclude a negation,
# a question and a verb in the past or the present tense.
_VERBLESS_MOVES_BY_DESTINATION = {"archive": ("archive", "архив"), "trash": ("trash", "корзину")}
_VERBLESS_OBJECT_EN = r"(?:(?:all|the|other|old|these|those) )*(?!(?:no|not|nothing|never|none|went|moved|sent)\b)\w+ "
_VERBLESS_OBJECT_RU = (
    r"(?:(?!(?:н[еи]\w*|без|что\w*|как\w*|кто|если|зачем|почему|\w*л[аои]?|\w+[еиюуая]т(?:ся)?)\b)[\w.@-]+ ){1,5}"
)
_CATEGORY_PATTERNS = {
    "newsletter": r"newsletter|mailing list|рассылк|订阅邮件|推广邮件",
    "all": r"\b(?:all|everything|вс[её])\b|所有|全部",
}
# The text between a verb and its recipient: within one sentence, and without a word that introduces a sender.
_RECIPIENT_GAP = r"(?:(?![.!?]\s|[\n。？！]|\b(?:from|от)\b|来自).){0,300}?"


def _build_request_pattern(action: str) -> str:
    english, russian, chinese = _VERBS_BY_ACTION[action]
    pattern = rf"{_CLAUSE_START}(?:{english})\b|{_NO_NEGATION}(?:\b(?:{russian})(?:те)?\b|{chinese})"
    if action not in _VERBLESS_MOVES_BY_DESTINATION:
        return pattern
    english, russian = _VERBLESS_MOVES_BY_DESTINATION[action]
    clause = rf"{_VERBLESS_OBJECT_EN}(?:go )?to (?:the )?{english}|{_VERBLESS_OBJECT_RU}(?:[—–] )?в {russian}"
    return rf"{pattern}|(?:^|[.,;:!?] )(?:{clause})(?= *(?:[.,;!]|$))(?![^.!\n]{{0,200}}\?)"


def _list_thread_addresses(parent: MessageSummary) -> tuple[str, ...]:
    """Return the addresses to which a draft may reply. The owner chose the recipients of a sent message."""
    is_sent = get_special_use(re.split(r"[/.]", parent.reference.mailbox)[-1]) == "sent"
    return (*parent.reply_addresses, *(parent.recipient_addresses if is_sent else ()))


class MailProvenance:
    def __init__(self, ctx: Context, checker: AnchorChecker) -> None:
        self._ctx = ctx
        self._checker = checker
        self._owner_words = checker.owner_words
        self._summaries = MailService.of(ctx.runtime).summaries
        self._arguments = ctx.tool_executor.registry.get_tool(ctx.call.name).parse_arguments(ctx.call.arguments)

    def check_need(self, need: Need) -> list[UnanchoredValue]:
        if self._ctx.call.name == "mail_update":
            return list(self._check_update())
        request = ComposeRequest.parse_arguments(self._ctx, self._arguments)
        values = list(self._check_content(request))
        if need.kind == "send":
            return [*self._check_recipient(need), *values]
        parent = self._summaries.get(request.parent) if request.parent else None
        thread_addresses = _list_thread_addresses(parent) if parent else ()
        for address in request.mail.recipients:
            if not (self._is_named_address(address) or address in thread_addresses):
                values.append(self._checker.build_value(address))
        if not (self._is_requested("draft") or self._is_requested("send")):
            values.append(self._checker.build_composed_value(lazy_gettext(t"a request for a draft")))
        return values

    def _check_recipient(self, need: Need) -> Iterator[UnanchoredValue]:
        address = need.target
        if not self._is_named_address(address):
            yield self._checker.build_value(address, need)
        elif not (self._is_requested("send") and self._is_named_as_recipient(address)):
            yield self._checker.build_composed_value(lazy_gettext(t"a request to write to {address}"))

    def _is_named_as_recipient(self, address: str) -> bool:
        """Return False if the owner wrote `address` only in another role, as in "the mail from ADDRESS"."""
        if address in self._checker.history.approved_recipients or not self._owner_words.contains_phrase(address):
            return True  # it is approved, or comes from a saved fact
        prefix = rf"(?:{_build_request_pattern('send')}){_RECIPIENT_GAP}|(?:\bto|\bb?cc:?|给|\bна адрес) *<?"
        pattern = rf"(?:{prefix})(?<![a-z\d.+_-]){re.escape(address)}(?! *(?:发来|的邮件|的来信))"
        return self._owner_words.contains_pattern(re.compile(pattern, re.IGNORECASE | re.MULTILINE))

    def _check_content(self, request: ComposeRequest) -> Iterator[UnanchoredValue]:
        yield from self._checker.check_addresses([request.mail.subject, request.mail.body])
        for name in request.file_names:
            if not any(map(self._owner_words.contains_phrase, (name, PurePath(name).name))):
                yield self._checker.build_value(name)
        yield from (self._describe_message(item) for item in request.forwarded if not self._is_named_message(item))

    def _check_update(self) -> Iterator[UnanchoredValue]:
        destination = self._arguments["move_to"]
        marks = self._arguments["mark"] or ()
        use = get_special_use(destination)
        is_move_requested = self._is_requested("move") and (
            self._owner_words.contains_phrase(destination) or self._owner_words.shares_keyword(destination)
        )
        is_requested = all(map(self._is_requested, marks)) and (
            not destination or is_move_requested or (use in _VERBS_BY_ACTION and self._is_requested(use))
        )
        if is_requested and not destination and set(marks) == {"read"} and self._names_category("all"):
            return
        for reference in dict.fromkeys(map(MessageReference.parse, self._arguments["ids"])):
            if not (is_requested and self._is_named_message(reference)):
                yield self._describe_message(reference)

    def _is_requested(self, action: str) -> bool:
        pattern = re.compile(_build_request_pattern(action), re.IGNORECASE | re.MULTILINE)
        return self._owner_words.contains_pattern(pattern)

    def _names_category(self, category: str) -> bool:
        return self._owner_words.contains_pattern(re.compile(_CATEGORY_PATTERNS[category], re.IGNORECASE))

    def _is_named_address(self, address: str) -> bool:
        return address in self._checker.history.approved_recipients or any(
            mention.text == address and self._checker.is_named_address(mention)
            for mention in iterate_addresses(address)
        )

    def _is_named_message(self, reference: MessageReference) -> bool:
        """Return whether the owner described the message by its id, sender, subject or category."""
        words = self._owner_words
        if words.contains_phrase(str(reference)):
            return True
        if not (summary := self._summaries.get(reference)):
            return False
        return (
            words.contains_phrase(summary.sender_address)
            or words.shares_keyword(summary.sender_name)
            or bool(words.extract_keywords(summary.subject) and words.is_restated_by(summary.subject, lambda _: False))
            or (summary.is_newsletter and self._names_category("newsletter"))
        )

    def _describe_message(self, reference: MessageReference) -> UnanchoredValue:
        summary = self._summaries.get(reference)
        text = f"{summary.sender}: {truncate_line(summary.subject, 100)}" if summary else str(reference)
        return UnanchoredValue(text, lazy_gettext(t"a message in {reference.mailbox}"))
