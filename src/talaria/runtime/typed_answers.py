"""Recognizes a message that is only "yes", "no" or "always", in the languages and spellings that users type."""

import re
from functools import cache
from unicodedata import normalize

from talaria.core.events import Choice

_MAX_ANSWER_CHARS = 60
_APPROVAL_PHRASES = frozenset(
    re.split(
        r",\s*",
        """y, yes, yeah, yea, yep, yup, ok, okay, sure, of course, approve, approved, allow, allow it,
        confirm, confirmed, go, go ahead, go on, do it, proceed, continue, alright, all right,
        д, да, ага, угу, ок, окей, оке, давай, давайте, можно, конечно, хорошо, ладно, разрешаю, разрешить, разрешай,
        подтверждаю, одобряю, согласен, согласна, делай, действуй, продолжай, запускай, выполняй, валяй,
        好, 好的, 好啊, 好呀, 好吧, 可以, 可以的, 是, 是的, 对, 对的, 對, 行, 嗯, 同意, 允许, 允許, 批准, 确认, 確認,
        确定, 確定, 继续, 繼續, 没问题, 沒問題, 当然, 當然,
        👍, 👌, ✅, ✔, 🆗, +, +1, :+1:, :thumbsup:, :ok_hand:, :white_check_mark:""",
    )
)
_DENIAL_PHRASES = frozenset(
    re.split(
        r",\s*",
        """n, no, nope, nah, deny, denied, decline, reject, don't, dont, do not,
        н, нет, не, неа, не а, не надо, не нужно, не стоит, нельзя, запрещаю, запретить, отклонить,
        不, 不要, 不用, 不行, 不是, 不好, 不了, 不可以, 不同意, 不允许, 不允許, 否, 别, 別, 拒绝, 拒絕,
        👎, ❌, 🚫, :-1:, :thumbsdown:, :x:""",
    )
)
_SCOPE_PHRASES: dict[str, Choice] = {
    **dict.fromkeys(("once", "один раз", "только один раз", "仅此一次", "仅一次", "一次", "僅此一次"), "once"),
    **dict.fromkeys(
        (
            *("for this conversation", "in this conversation", "в этом разговоре", "для этого разговора"),
            *("на этот разговор", "本次对话", "本对话", "在此对话中", "本次對話"),
        ),
        "conversation",
    ),
    **dict.fromkeys(("for this job", "для этого задания", "此定时任务", "此任务"), "job"),
    **dict.fromkeys(("always", "всегда", "навсегда", "总是", "始终", "永远", "永久", "總是", "始終", "永遠"), "always"),
}
_COURTESY_PHRASES = frozenset({"please", "pls", "thanks", "thank you", "пожалуйста", "спасибо", "谢谢", "謝謝", "🙏"})
_IRONIC_IDIOMS = ("да ладно", "ага конечно")  # made of approval phrases, but they express disbelief
_EMOJI_MODIFIER_PATTERN = "[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]|::skin-tone-\\d(?=:)"
_SEPARATOR_PATTERN = r"[\s.,!。、~)]+|(?<=\w)-(?=\w)(?!\d)"  # without "?", because "yes?" is a question


def parse_typed_choice(text: str) -> Choice | None:
    """Return the choice if `text` only approves, with at most one scope, or only declines. Otherwise return None."""
    if len(text) > _MAX_ANSWER_CHARS:
        return None
    text = re.sub(_EMOJI_MODIFIER_PATTERN, "", normalize("NFKC", text).casefold().replace("’", "'"))
    text = re.sub(_SEPARATOR_PATTERN, " ", text)
    phrases = set(_split_phrases(text)) - _COURTESY_PHRASES
    if not phrases or any(idiom in text for idiom in _IRONIC_IDIOMS):
        return None
    if phrases <= _DENIAL_PHRASES:
        return "no"
    scopes = {_SCOPE_PHRASES[phrase] for phrase in phrases if phrase in _SCOPE_PHRASES}
    if len(scopes) > 1 or phrases - _APPROVAL_PHRASES - _SCOPE_PHRASES.keys():
        return None
    return scopes.pop() if scopes else "once"


def _split_phrases(text: str) -> list[str]:
    """Split `text` into the longest known phrases and single other characters.

    A Latin or Cyrillic phrase matches whole words only. Chinese phrases and emoji need no spaces between them.
    """
    return _compile_phrase_pattern().findall(text)


@cache
def _compile_phrase_pattern() -> re.Pattern[str]:
    known_phrases = sorted(
        {*_APPROVAL_PHRASES, *_DENIAL_PHRASES, *_COURTESY_PHRASES, *_SCOPE_PHRASES}, key=len, reverse=True
    )
    word_boundary = "(?:(?<![a-zа-я])|(?![a-zа-я]))"
    return re.compile(rf"{word_boundary}(?:{'|'.join(map(re.escape, known_phrases))}){word_boundary}|\S")
