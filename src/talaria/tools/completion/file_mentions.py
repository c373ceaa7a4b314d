"""Finds the files that a request asks for, or that an answer claims to have made, in English, Russian and Chinese.

A false match costs the user a model call, so these patterns prefer to miss a file.
"""

import re
from collections.abc import Iterator

from talaria.core.text import strip_untrusted
from talaria.core.text_heuristics import asks_question, split_sentences

_MAX_SCANNED_CHARS = 50_000
_MAX_SENTENCE_CHARS = 2_000
_EXTENSIONS = """
    bib c cfg conf cpp cs css csv db docx dot env epub geojson gif go gz h html ics ini ipynb java jpeg jpg js json
    jsonl jsx kt lean log lua md mp3 mp4 npy npz odp ods odt parquet pdf php png pptx py r rb rs rst rtf sh sql sqlite
    srt svg swift tar tex tf toml ts tsv tsx txt vue wav webp xls xlsx xml yaml yml zip
"""
_EXTENSION = rf"\.(?i:{'|'.join(_EXTENSIONS.split())})"
_CJK = r"\u3400-\u9fff"
# A quoted name may hold spaces and Chinese. A bare one may not, because Chinese has no spaces around it.
_PATH = re.compile(
    rf"""[`"«“「《](?P<quoted>[^`"«»“”「」《》\n]{{1,300}}{_EXTENSION})[`"»”」》]"""
    rf"|(?<![^\s(（\[*'：:，,、{_CJK}])(?P<bare>(?:[^\W{_CJK}]|[./~-]){{1,300}}{_EXTENSION})(?![A-Za-z\d_/(-]|\.\w)"
)
# A template, a URL, a command line or the name of a library.
_NOT_A_PATH = re.compile(
    r"[*?<>{}$\[\]|=:]|\.\.\.|YYYY|ГГГГ|XX|NN|^//|^www\.|\s[-./]|\s.*/|^(?:python\d?|node|bash|sh|cat)\s"
    r"|^(?:[A-Z]\w*|node|next|vue|three|chart|d3)\.js$|^console\.log$"
)
_REQUEST_VERB = re.compile(
    r"\b(?:save|write|create|output|export|generate|produce|store|put|dump|saved|written)\b"
    r"|\b(?:extract|summari[sz]e|compile|build|convert|collect|identify)\b.*?\b(?:to|into|as|called|named)\b"
    r"|\b(?:сохрани|запиши|создай|выгрузи|сгенерируй|положи|сформируй|экспортируй|напиши|сделай)(?:те)?\b"
    r"|\b(?:сохранить|записать|создать|выгрузить)\b|保存|写入|写到|存到|存为|存入|输出|导出|生成|创建|(?:整理|总结|汇总).*?[到为成]",
    re.IGNORECASE,
)
_CLAIM_VERB = re.compile(
    r"\b(?:saved|wrote|written|created|exported|generated)\b"
    r"|\b(?:сохран[иёе][лн]|записа[лн]|созда[лн]|выгру[зж][ие][лн]|сгенерирова[лн]|сформирова[лн])[аоиы]?\b"
    r"|已(?:经)?(?:将.{0,40}?)?(?:保存|写入|写到|生成|创建|导出|输出)|(?:保存|写入|生成|创建)[了好]",
    re.IGNORECASE,
)
# Before the verb, these make the sentence a negation, a condition or a description of a program.
_HYPOTHETICAL = re.compile(
    r"n['’]t\b|\b(?:not|never|no|without|if|unless|how|why|would|will|can be|could be|when|whenever|once|every)\b"
    r"|\b(?:не|без|если|как|почему|будет|будут|когда|кажд\w+)\b|不要|不用|无需|如果|如何|怎么|未|没有|将会|每",
    re.IGNORECASE,
)
# After the verb, these end the part of the sentence that names its product.
_END_OF_OBJECT = re.compile(
    r"\b(?:that|which|like|such as|e\.g|for example|instead of|котор\w+|чтобы|например|вместо)\b|例如|比如",
    re.IGNORECASE,
)
# These start another clause, except a colon directly before a path, as in "Saved to: a.md".
_CLAUSE_BOUNDARY = re.compile(
    r"(?:[:;]\s|[：；]|\s[-–]\s|—|\b(?:but|then|because|но|затем|потом)\b|但|然后)[\s*\[]*", re.IGNORECASE
)
# The input of the verb, up to the preposition that starts its destination.
_SOURCE_PHRASE = re.compile(
    r"\b(?:from|using|based on|about|of|из|про|об?|по)\b.*?(?:\b(?:to|into|as|in|called|named|в|как)\b|$)"
)
_DESCRIBES_PROGRAM = re.compile(r"\b(?:script|program|function|it|that|which) (?:should|must|can|to)\b|скрипт должен")
_POLITE_REQUEST = re.compile(r"\b(?:can|could|would|will) you\b|\b(?:можешь|можете|сможешь)\b|帮我|请", re.IGNORECASE)
_IGNORED_PHRASE = re.compile(rf"{_POLITE_REQUEST.pattern}|\([^()]*\)|\b(?:analy[sz]e|explain|see) how\b", re.IGNORECASE)
_EMPTY_FILE = re.compile(r"\b(?:empty|blank|touch|placeholder|пуст\w+)\b|空", re.IGNORECASE)
_LIST_ITEM = re.compile(r"\s{0,3}(?:[-*•]|\d+[.)、])\s*")


def list_requested_files(request: str) -> dict[str, bool]:
    """Return the paths that `request` tells the agent to write, and for each whether it may be empty."""
    return dict(_find_files(strip_untrusted(request), _REQUEST_VERB))


def list_claimed_files(answer: str) -> dict[str, bool]:
    """Return the paths that `answer` says were written, and for each whether it may be empty."""
    return dict(_find_files(answer, _CLAIM_VERB))


def _find_files(text: str, verb_pattern: re.Pattern[str]) -> Iterator[tuple[str, bool]]:
    prose = re.sub(r"(?ms)^\s{0,3}```.*?(?:^\s{0,3}```|\Z)|^>[^\n]*", "", text[:_MAX_SCANNED_CHARS])
    is_in_file_list = False  # the lines after "Create these files:"
    for line in filter(str.strip, prose.splitlines()):
        item = _LIST_ITEM.match(line)
        if is_in_file_list and item and (match := _PATH.match(line[item.end() :].lstrip("*"))):
            yield from _get_file(match, line)
        is_in_file_list &= bool(item) or line[0].isspace()
        for sentence in split_sentences(line):
            objects = list(_list_verb_objects(sentence[:_MAX_SENTENCE_CHARS], verb_pattern))
            for match in (match for verb_object in objects for match in _PATH.finditer(verb_object)):
                yield from _get_file(match, sentence)
            is_in_file_list |= bool(objects) and sentence.rstrip("*").endswith((":", "："))


def _list_verb_objects(sentence: str, verb_pattern: re.Pattern[str]) -> Iterator[str]:
    """Yield the text that follows each verb of writing in `sentence`, if the sentence really asserts it."""
    if asks_question(sentence) and not _POLITE_REQUEST.search(sentence):
        return
    for verb in verb_pattern.finditer(sentence):
        preceding_text = _IGNORED_PHRASE.sub("", sentence[: verb.start()])
        if _HYPOTHETICAL.search(preceding_text) or _DESCRIBES_PROGRAM.search(preceding_text.lower()):
            return
        if not preceding_text.endswith(("/", "`", "_")):  # such as output/report.md
            verb_object = _END_OF_OBJECT.split(sentence[verb.end() :], maxsplit=1)[0]
            yield _SOURCE_PHRASE.sub(" ", _get_first_clause(verb_object))


def _get_first_clause(text: str) -> str:
    for boundary in _CLAUSE_BOUNDARY.finditer(text):
        introduces_path = boundary[0][0] in ":：" and _PATH.match(text[boundary.end() :])
        if not introduces_path:
            return text[: boundary.start()]
    return text


def _get_file(match: re.Match[str], sentence: str) -> Iterator[tuple[str, bool]]:
    path = match["quoted"] or match["bare"]
    if not _NOT_A_PATH.search(path) and not path.rpartition("/")[2].startswith("."):
        yield path, bool(_EMPTY_FILE.search(sentence)) or path.endswith(("__init__.py", ".log"))
