"""Extracts the file names and build tools that a command line, a source file or a prompt mentions."""

import re
from collections import Counter
from dataclasses import dataclass, field

_TOKEN = r"[\w@+~*./-]+"
_INTERPRETER = r"(?<![\w.-])(?:(?:ba|z|da|k)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|lua|Rscript|source)"
_PATH = rf"""["']?(?:\$\{{?\w+\}}?)?({_TOKEN})"""
# Each pattern captures a file that is executed, whatever its name is.
_EXECUTED_FILE_PATTERNS = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""{_INTERPRETER}["', \t]+(?:-(?![cem]\b)\w*["', \t]+){{0,8}}(?:<[ \t]*)?{_PATH}""",
        rf"(?:^|[;&|(]|\b(?:then|do))[ \t]{{0,80}}(?:\.|-?include)[ \t]+{_PATH}",
        rf"""\bcat[ \t]+{_PATH}["']?[ \t]*\|[ \t]*{_INTERPRETER}[ \t]*(?:-s?[ \t]*)?(?:$|[;&|)>])""",
        rf"""(?:\beval|\bexport|\bsource|\s-c|\.)[ \t]+"?(?:[$<]\(|`)(?:cat[ \t]+|<[ \t]*){_PATH}""",
        rf"""\b(?:exec|eval|run_path|execfile)\((?:\w+\(){{0,3}}{_PATH}""",
        rf"\b(?:g?awk|sed|g?make|psql|compose)\b[^\n;|&]{{0,200}}?\s(?:-f|--file)[ =]{_PATH}",
        rf"\bcurl\b[^\n;|&]{{0,200}}?\s(?:-K|--config)[ =]{_PATH}",
        rf"\b(?:BASH_ENV|LD_PRELOAD)={_PATH}",
    )
)
_PROMPT_COMMAND = re.compile(
    rf"(?:\b(?:run|execute|launch|start|запус\w+|выполн\w+)\s|运行|执行)[^\n,;]{{0,40}}?({_TOKEN}\.\w+|\./{_TOKEN}|\bmake\b)"
    r"|`([^`\n]+)`",
    re.IGNORECASE,
)
_EMBEDDED_PROGRAM = re.compile(r"""(?:["'`]|&&|\t@|\$\()[ ]?(?:[\w./]{0,200}/)?([\w-]+)(?=[\s"'`])""")
_STRING_LITERAL = "|".join(
    rf"{quote}(?:\\.|{character}){{0,20000}}?{quote}"
    for quote, character in (
        ('"""', r"[^\\]"),
        ("'''", r"[^\\]"),
        ("`", r"[^\\]"),
        ('"', r"[^\\\n]"),
        ("'", r"[^\\\n]"),
    )
)
_LITERAL_OR_COMMENT = re.compile(
    rf"(?P<comment>(?:#(?!!)|//) [^\n]*)|^#![^\n]*|(?:\b(?:exec|eval|run_path)\((?:\w+\(){{0,3}})?(?:{_STRING_LITERAL})"
    rf"(?:,[ ]?(?:{_STRING_LITERAL}))*",
    re.DOTALL,
)
# These programs treat their operands as data, even if an operand is a source file.
_DATA_PROGRAMS = """
    cat cmp cp curl cut diff du echo file git grep gzip head ls md5sum mv printf rg rm rsync scp sha256sum sort stat
    tail tar tee test touch uniq wc wget zip
"""


@dataclass
class CodeReferences:
    tokens: set[str] = field(default_factory=set)  # words that may name a source file or a directory
    executed_tokens: set[str] = field(default_factory=set)  # words that name code, if they name a file at all
    programs: set[str] = field(default_factory=set)  # the base names of the programs that may be started


def extract_references(text: str, *, is_shell: bool) -> CodeReferences:
    """Return what the source `text` mentions. If `is_shell`, omit the words that it only uses as data."""
    token_counts = Counter(re.findall(_TOKEN, text))
    references = CodeReferences(
        executed_tokens={token for pattern in _EXECUTED_FILE_PATTERNS for token in pattern.findall(text)},
        programs=set(_EMBEDDED_PROGRAM.findall(text)),
    )
    references.tokens.update(
        re.findall(r"""["']([^"'\n ]{1,200} [^"'\n]{1,200}\.\w+)["']""", text)
    )  # names with spaces
    if is_shell:
        from talaria.policy.shell_parser import parse_script

        script = parse_script(text)
        data_words = [word for _, word in script.outputs]
        for command in script.commands:
            references.programs.add(command.name)
            if "/" in command.words[0]:
                references.executed_tokens.add(command.words[0])
            if command.name in _DATA_PROGRAMS.split() and command.is_standard_program:
                data_words += [word for word in command.arguments if "$(" not in word and "`" not in word]
            else:
                references.tokens.update(command.words)
                references.programs.update(command.operands[:2] if command.name in ("uv", "poetry") else ())
        token_counts -= Counter(re.findall(_TOKEN, " ".join(data_words)))
    references.tokens.update(token_counts)
    return references


def extract_string_literals(source: str) -> str:
    """Return the string literals of Python or JavaScript `source`, with their quotes and any call that they start."""
    return "\n".join(match[0] for match in _LITERAL_OR_COMMENT.finditer(source) if not match["comment"])


def extract_prompt_commands(prompt: str) -> str:
    """Return a shell script of the commands and files that `prompt` says to run."""
    commands = [name or quoted for name, quoted in _PROMPT_COMMAND.findall(prompt) if name or " " in quoted]
    commands += re.findall(rf"(?<!\S)(?:\S{{1,200}}/)?{_INTERPRETER} +(?:-m +)?{_TOKEN}", prompt)
    return "\n".join(command.rstrip(".") for command in commands)
