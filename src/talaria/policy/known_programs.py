"""The effects of well-known programs.

This only makes approval questions rarer and more specific. The security boundary is the sandbox.
"""

import re
from urllib.parse import urlsplit

from talaria.policy import git, network_programs, package_managers, ssh_destinations
from talaria.policy.command_options import parse_arguments, split_names
from talaria.policy.shell_parser import SimpleCommand, UnexpandedWord

_READ_ONLY_PROGRAMS = split_names(
    ": base64 basename cat cd cksum cmp column comm cut df diff dirname du echo egrep expand expr false fgrep fold "
    "free grep head hexdump id join jq ls md5sum nl nproc od paste printenv ps pwd readlink realpath rev seq sha1sum "
    "sha256sum sha512sum sleep stat strings tac tail tr true type uname uptime wc which whoami"
)
# These programs are read-only unless one of the listed options is present.
_MUTATING_OPTIONS_BY_PROGRAM = {
    "date": ("-s", "--set"),
    "file": ("-C", "--compile"),
    "rg": ("--pre", "--hostname-bin"),
    "sort": ("-o", "--output", "--compress-program"),
    "tree": ("-o", "-R"),
}
_FIND_MUTATING_ACTIONS = split_names("-delete -fls -fprint -fprint0 -fprintf")
_SED_PRINT_SCRIPT = re.compile(
    r"(?:(?:\d+|\$|/[^/\\]*/)(?:,(?:\+?\d+|\$|/[^/\\]*/))?[pqd];? ?)+|s/[^/\\]*/[^/\\]*/[gpI]*"
)

# For each filter: the options that take a value, its other options that open no file, and its count of operands that
# are not files.
_FILTERS = {
    name: (split_names(value_options), split_names(f"{value_options} {flags} -0 -1 -2 -3 -4 -5 -6 -7 -8 -9"), count)
    for name, (value_options, flags, count) in {
        "cat": ("", "-A -n -s -v", 0), "column": ("-s", "-t", 0), "cut": ("-b -c -d -f", "-s", 0),
        "grep": ("-A -B -C -m", "-E -F -P -a -c -i -n -o -q -v -w -x --color --line-buffered", 1),
        "head": ("-c -n", "--bytes --lines", 0), "jq": ("", "-C -M -S -c -e -r -s", 1),
        "sort": ("-k -t", "-V -f -h -n -r -u", 0), "tail": ("-c -n", "--bytes --lines", 0),
        "tr": ("", "-c -d -s", 2), "uniq": ("", "-c -d -i -u", 0), "wc": ("", "-c -l -m -w", 0),
    }.items()
}  # fmt: skip
_BUILD_PROGRAMS = split_names(
    "cmake configure gmake gradle gradlew hugo jekyll make meson mkdocs mvn mvnw ninja sphinx-build tsc vite webpack "
    "zola"
)
_BUILD_SUBCOMMANDS = {
    "cargo": split_names("bench build check clean clippy doc fmt run test"),
    "dotnet": split_names("build publish test"),
    "go": split_names("build fmt generate"),
    "uv": split_names("add build lock remove sync venv"),
} | dict.fromkeys(
    ("bun", "bundle", "composer", "npm", "pnpm", "poetry", "yarn"),
    split_names("add build ci i install remove require run uninstall update"),
)
_BUILD_SCRIPT = re.compile(r"(?:.*/)?(?:re)?(?:build|compile|generate|make)(?:[_.-][\w.-]*)?")
_DIRECTORY_OPTIONS = ("-C", "--cwd", "--dir", "--directory", "--prefix")
_PROGRAMS_WRITING_LAST_OPERAND = split_names("cp install ln rsync")
_PROGRAMS_WRITING_ALL_OPERANDS = split_names("mkdir mv rm rmdir shred tee touch")
_CUSTOM_ENDPOINT_ARGUMENT = re.compile(
    r"://|\w@[\w.-]+:|^-+(?:exec|receive-pack|upload-pack|index|extra-index|registry|proxy|config)"
)


def normalize_words(command: SimpleCommand) -> tuple[str, ...]:
    """Return the canonical words of `command`: `python3 -m pip` becomes `pip`, and git's global options are removed."""
    if command.name == "git":
        return git.strip_global_options(command).words
    return package_managers.normalize_program(command)


def is_read_only(command: SimpleCommand) -> bool:
    name = command.name
    arguments = command.arguments
    if not command.is_standard_program or isinstance(command.words[0], UnexpandedWord):
        return False
    if name in _READ_ONLY_PROGRAMS:
        return True
    if name == "printf":
        return bool(arguments) and not isinstance(arguments[0], UnexpandedWord) and not arguments[0].startswith("-")
    if not command.is_literal:  # an expansion could turn into any option
        return False
    match name:
        case "git":
            return git.is_read_only(command)
        case "find":
            return _FIND_MUTATING_ACTIONS.isdisjoint(arguments)
        case "sed":
            has_safe_options = all(word in ("-n", "-E", "-r") for word in arguments if word.startswith("-"))
            return (
                has_safe_options and bool(command.operands) and bool(_SED_PRINT_SCRIPT.fullmatch(command.operands[0]))
            )
        case "uniq":
            return len(command.operands) < 2 and "-" not in arguments and "--" not in arguments
        case "env" | "hostname":
            return not arguments
        case "command":
            return True
    return name in _MUTATING_OPTIONS_BY_PROGRAM and not command.has_option(*_MUTATING_OPTIONS_BY_PROGRAM[name])


def is_inert(command: SimpleCommand) -> bool:
    """Return whether `command` cannot use permissions that are granted to the other commands on its line.

    Examples are `cd` and `tail` in `cd app && pip install x | tail`.
    """
    if not command.is_standard_program:
        return False
    if command.name == "echo":  # a word may expand the exit status, but no other variable and no glob
        return not any(
            isinstance(word, UnexpandedWord) and re.search(r"[$`*?\[]", word.replace("$?", ""))
            for word in command.words
        )
    if not command.is_literal:
        return False
    if command.name == "set":
        return bool(re.fullmatch(r"(-[eux]+ ?)*(-[eux]*o pipefail)?", " ".join(command.arguments) or "?"))
    if command.name == "date":
        return all(word.startswith(("+", "-I")) or word == "-u" for word in command.arguments)
    return command.name in ("cd", "pwd", "true", "sleep") or _is_stdin_filter(command)


def _is_stdin_filter(command: SimpleCommand) -> bool:
    if command.name == "sed":
        return len(command.operands) == 1 and is_read_only(command)
    if command.name not in _FILTERS:
        return False
    value_options, allowed_options, operand_count = _FILTERS[command.name]
    arguments = parse_arguments(command.arguments, value_options)
    if command.name == "jq" and re.search(r"\$ENV|\b(env|import|include)\b", " ".join(arguments.operands)):
        return False
    return arguments.has_only_options(allowed_options) and len(arguments.operands) <= operand_count


def get_signature(command: SimpleCommand) -> tuple[str, ...]:
    """Return the words by which a saved approval identifies `command`, such as `git push` or `curl example.com`.

    Return () if an approval can apply only to the exact command line.
    """
    if not command.is_literal or not command.is_standard_program:
        return ()
    if command.name in network_programs.DOWNLOADERS:
        return _get_download_signature(command)
    if command.name == "ssh":
        return ssh_destinations.get_ssh_signature(command)
    if command.name == "git" and (signature := git.get_signature(command)) == ("git", "clone"):
        return signature
    if any(map(_CUSTOM_ENDPOINT_ARGUMENT.search, command.arguments)):
        return ()
    if command.name == "git":
        return git.get_signature(command)
    if command.name in ("gh", "glab"):
        return command.words[:3] if command.operands[:2] == list(command.arguments[:2]) != [] else ()
    return package_managers.get_index_subcommand(command) or package_managers.get_system_subcommand(command)


def _get_download_signature(command: SimpleCommand) -> tuple[str, ...]:
    """Return the program and host of a plain download: one URL, and no option that uploads or redirects."""
    words = list(command.arguments)
    for index in reversed(range(len(words) - 1)):
        if words[index] == ("-o" if command.name == "curl" else "-O"):
            del words[index : index + 2]
    remaining_words = [
        word for word in words if not re.fullmatch(r"-[sSLfIivOq]+|--(silent|fail|location|quiet)", word)
    ]
    try:
        host = urlsplit(remaining_words[0]).netloc if len(remaining_words) == 1 else ""
    except ValueError:
        return ()
    return (command.name, host.lower()) if re.fullmatch(r"[\w.:-]+", host) else ()


def list_written_paths(command: SimpleCommand) -> list[str]:
    """Return the operands of `command` that name files that it writes."""
    name = command.name
    operands = command.operands
    if name in _PROGRAMS_WRITING_ALL_OPERANDS:
        return operands
    if (
        name in _PROGRAMS_WRITING_LAST_OPERAND
        and not command.has_option("--target-directory")
        and "-t" not in command.arguments
    ):
        return [word for word in operands[1:][-1:] if ":" not in word]
    if name == "chmod" or (
        name == "sed" and command.has_option("-i", "--in-place") and not command.has_option("-e", "-f")
    ):
        return [word for word in operands if word][1:]
    return []


def get_build_directory(command: SimpleCommand) -> str | None:
    """Return the directory in which `command` builds or installs, relative to its cwd. Return None if it does not."""
    arguments = parse_arguments(command.arguments, _DIRECTORY_OPTIONS)
    first_operand = "".join(arguments.operands[:1])
    is_interpreter = re.fullmatch(r"(ba)?sh|node|python[\d.]*|ruby", command.name)
    is_build = (
        command.name in _BUILD_PROGRAMS
        or first_operand in _BUILD_SUBCOMMANDS.get(command.name, ())
        or _BUILD_SCRIPT.fullmatch(first_operand if is_interpreter else command.words[0])
    )
    is_dry_run = arguments.has_option("--dry-run", "--global", "-g") or (
        command.name == "make" and arguments.has_option("-n", "-q")
    )
    if not is_build or is_dry_run or network_programs.is_usage_query(command):
        return None
    return (command.name != "configure" and arguments.get_value(*_DIRECTORY_OPTIONS)) or "."


def list_bulk_deleted_paths(command: SimpleCommand) -> list[str]:
    """Return the paths that `command` deletes recursively, by wildcard or irrecoverably."""
    operands = command.operands
    match command.name:
        case "rm" if command.has_option("-r", "-R", "--recursive"):
            return operands
        case "rm":
            return [
                word for word in operands if isinstance(word, UnexpandedWord) and word.rpartition("/")[2] in ("*", "…")
            ]
        case "shred":
            return operands
        case "find" if "-delete" in command.arguments:
            return [UnexpandedWord("…")]
        case "rsync" if any(word.startswith("--del") for word in command.arguments):
            return operands[-1:]
    return []
