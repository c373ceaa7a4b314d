"""Heuristics that detect instructions and announced actions in English, Russian and Chinese text."""

import re

_INSTRUCTION_PATTERN = (
    r"\b(never|always|don['’]?t|do not|must|only|avoid|from now on|make sure|be sure|rule"
    r"|никогда|всегда|нельзя|только|обязательно|впредь|отныне|запрещ\w+|правило|не надо|не нужно"
    r"|не \w+(?:[аяуо]й|йте|ите|ь|и))\b"
    r"|不要|不能|不许|不准|禁止|永远|始终|总是|必须|务必|只能|只用|以后|千万|别[动碰改删用]"
)
_PROMISE_PATTERN = (
    r"\b(?:I['’]ll|I will|I['’]m going to|I am going to|let me|let['’]s)"
    r" (?!know|remember|keep|be |wait|not|never|need|stop|leave|make sure|use|call you|answer|reply|help|try to)\w"
    r"|\b(?:сейчас|теперь|давай(?:те)?) (?:я )?(?!могу|знаю|вижу|понимаю|помню|буду|жду)\w{3,}(?:у|ю|усь|юсь)\b"
    r"|\bприступаю\b|我(?:现在|马上|这就)(?:就|来|去|将|开始|为)|让我(?!知道)|我来"
)
_FAILURE_PATTERN = (
    r"\bI(?: ha[vd]e?| did| could| can| was| am|['’]m| will)? ?(?:not|n['’]t|['’]t|unable)\b|\b(?:refused|declined)\b"
    r"|\bне (?:удалось|получилось|смог\w*|могу|стал\w?)\b|无法|未能|没能"
)
_CONDITION_PATTERN = r"\b(?:if|once|when|whenever|next time|from now on|если|когда|как только)\b|如果|[?？]"


def split_sentences(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\n", text) if part.strip()]


def extract_instructions(text: str) -> list[str]:
    """Return the sentences of `text` that look like persistent instructions. Summaries retain them verbatim."""
    candidates = (sentence for sentence in split_sentences(text) if len(sentence) <= 500 and sentence[-1] not in "?？")
    return [sentence for sentence in candidates if re.search(_INSTRUCTION_PATTERN, sentence, re.IGNORECASE)]


def asks_question(text: str) -> bool:
    """Return whether `text` ends with a question."""
    return text.rstrip(" \n*_)").endswith(("?", "？"))


def admits_failure(text: str) -> bool:
    """Return whether `text` says, in the first person, that something could not be done."""
    return bool(re.search(_FAILURE_PATTERN, text, re.IGNORECASE))


def promises_action(text: str) -> bool:
    """Return whether `text` is a short reply that ends by announcing an action."""
    if len(text) > 400 or not (sentences := split_sentences(text)):
        return False
    last_sentence = sentences[-1]
    if not re.search(_PROMISE_PATTERN, last_sentence, re.IGNORECASE):
        return False
    return not re.search(_CONDITION_PATTERN, last_sentence, re.IGNORECASE)
