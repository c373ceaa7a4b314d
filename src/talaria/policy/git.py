"""Classifies git commands: whether they are read-only, what data they discard, and which remotes they contact."""

import os
import re
from pathlib import Path

from talaria.policy import gitconfig
from talaria.policy.command_options import parse_arguments, split_names
from talaria.policy.shell_parser import QuotedExpansion, SimpleCommand, UnexpandedWord

_GLOBAL_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_READ_ONLY_SUBCOMMANDS = split_names(
    "blame cat-file check-ignore describe diff grep log ls-files ls-tree merge-base rev-list rev-parse shortlog show "
    "show-ref status"
)
_LISTING_ARGUMENTS = re.compile(
    r"(branch|tag|remote)( (-[avr]+|--list|--all|--show-current))*|stash (list|show)|config (-l|--list)"
)
_REMOTE_SUBCOMMANDS = frozenset({"clone", "fetch", "ls-remote", "pull", "push"})
_PLAIN_OPTION = re.compile(
    r"-[dfnpqtuv]+|--(all|delete|dry-run|ff-only|follow-tags|force|force-with-lease|heads|no-rebase|no-verify|prune"
    r"|quiet|rebase|set-upstream|tags|unshallow|verbose|depth=\d+)"
)
_CHECKOUT_SUBCOMMANDS = frozenset({
    "checkout", "cherry-pick", "clone", "fetch", "merge", "pull", "rebase", "reset", "restore", "revert", "stash",
    "switch", "worktree",
})  # fmt: skip
_LOCAL_SUBCOMMANDS = split_names(
    "add branch checkout cherry-pick commit describe diff log merge mv rebase reset restore rev-parse revert rm show "
    "stash status switch tag"
)
_MUTATING_SUBCOMMANDS = (
    _LOCAL_SUBCOMMANDS | _CHECKOUT_SUBCOMMANDS | split_names("am apply clean gc init push submodule")
) - _READ_ONLY_SUBCOMMANDS
# Options of `_LOCAL_SUBCOMMANDS` that neither run a program nor read a file that they name.
_LOCAL_OPTIONS = split_names(
    "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9 -A -B -D -F -a -b -c -d -f -m -n -p -q -r -u -v --abbrev-ref --abort --all "
    "--allow-empty --amend --author --autostash --branch --cached --check --continue --date --decorate --ff-only "
    "--file --force --format --graph --hard --list --max-count --message --name-only --name-status --no-color "
    "--no-edit --no-ff --no-verify --oneline --porcelain --pretty --quiet --short --shortstat --show-current "
    "--show-toplevel --signoff --soft --squash --staged --stat --tags --update --verbose"
)
_CLONE_VALUE_OPTIONS = split_names("-b -c -j -o -u --branch --config --depth --filter --jobs --origin --reference")
_PLAIN_CLONE_OPTIONS = split_names("-b -q --bare --branch --depth --filter --quiet --single-branch")
_QUOTED_HEREDOC = re.compile(r"""<<-? ?(['"])(\w+)\1\n.*?(?:^\t*\2$|(?P<unterminated>\Z))""", re.DOTALL | re.MULTILINE)


def strip_global_options(command: SimpleCommand) -> SimpleCommand:
    """Return `command` without the options that precede the subcommand."""
    words = command.words
    index = 1
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _GLOBAL_OPTIONS_WITH_VALUE else 1
    return SimpleCommand(("git", *words[index:]))


def _get_global_options(command: SimpleCommand) -> tuple[str, ...]:
    return command.words[1 : len(command.words) - len(strip_global_options(command).arguments)]


def list_working_directories(command: SimpleCommand) -> list[str]:
    """Return the values of the `-C` options of `command`. Each is relative to the one before it."""
    return parse_arguments(_get_global_options(command), _GLOBAL_OPTIONS_WITH_VALUE).list_values("-C")


def _get_subcommand(command: SimpleCommand) -> str:
    return "".join(strip_global_options(command).arguments[:1])


def has_config_overrides(command: SimpleCommand) -> bool:
    return any(word.startswith("-") and word not in ("-C", "--no-pager", "-P") for word in _get_global_options(command))


def is_read_only(command: SimpleCommand) -> bool:
    stripped = strip_global_options(command)
    if has_config_overrides(command) or stripped.has_option("--output", "--ext-diff", "--open-files-in-pager", "-O"):
        return False
    if _get_subcommand(command) in _READ_ONLY_SUBCOMMANDS:
        return True
    return bool(_LISTING_ARGUMENTS.fullmatch(" ".join(stripped.arguments)))


def is_local(command: SimpleCommand) -> bool:
    """Return whether `command` is a git command that touches only its repository, and so cannot use a credential."""
    if command.name != "git" or not command.is_standard_program or has_config_overrides(command):
        return False
    subcommand = _get_subcommand(command)
    if subcommand not in _LOCAL_SUBCOMMANDS:
        return subcommand == "remote" and command.is_literal and is_read_only(command)
    takes_message = subcommand in ("commit", "merge", "stash", "tag")
    value_options = ("-F", "--file", *(("-m", "--message") if takes_message else ()))
    arguments = parse_arguments(strip_global_options(command).arguments[1:], value_options)
    message_ids = set(map(id, arguments.list_values("-m", "--message")))
    for word in command.words:
        is_message = isinstance(word, QuotedExpansion) and id(word) in message_ids
        is_glob = subcommand == "add" and not re.search(r"^[*?\[]|[$`{]", word)
        expands_variable = (
            re.search(r"\$[\w{@*]", _QUOTED_HEREDOC.sub(_remove_heredoc, word)) if is_message else not is_glob
        )
        if isinstance(word, UnexpandedWord) and expands_variable:
            return False
    # `-s` names a strategy program for a merge, and `git diff` compares any two files.
    allowed_options = _LOCAL_OPTIONS | ({"-s"} if subcommand in ("commit", "log", "show", "status") else set())
    return (
        arguments.has_only_options(allowed_options)
        and set(arguments.list_values("-F", "--file")) <= {"-", ""}  # the grammar drops a `-` before a heredoc
        and (subcommand != "diff" or len(arguments.operands) < 2)
    )


def _remove_heredoc(match: re.Match[str]) -> str:
    return "" if match["unterminated"] is None else match[0]


def is_push(command: SimpleCommand) -> bool:
    return _get_subcommand(command) == "push" or strip_global_options(command).arguments[:2] in (
        ("lfs", "push"),
        ("subtree", "push"),
    )


def changes_repository(command: SimpleCommand) -> bool:
    """Return whether `command` changes the repository that contains its working directory."""
    return _get_subcommand(command) in _MUTATING_SUBCOMMANDS - {"clone", "init"} and not is_read_only(command)


def get_created_directory(command: SimpleCommand) -> str | None:
    """Return the directory in which `command` creates a repository, or None if it creates none."""
    operands = parse_arguments(strip_global_options(command).arguments, _CLONE_VALUE_OPTIONS).operands
    match operands:
        case ["init"]:
            return "."
        case ["init", directory] | ["clone", _, directory]:
            return directory
        case ["clone", url]:
            return type(url)(re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git"))
    return None


def get_signature(command: SimpleCommand) -> tuple[str, ...]:
    """Return `("git", subcommand)` for a command that contacts a remote, or () for any other.

    Only known options are accepted: another option could take a value, and so hide which operand is the remote.
    """
    subcommand = _get_subcommand(command)
    arguments = strip_global_options(command).arguments
    if subcommand == "clone":
        has_plain_options = parse_arguments(arguments, _CLONE_VALUE_OPTIONS).has_only_options(_PLAIN_CLONE_OPTIONS)
    else:
        has_plain_options = all(_PLAIN_OPTION.fullmatch(word) for word in arguments if word.startswith("-"))
    if has_plain_options and subcommand in _REMOTE_SUBCOMMANDS and not has_config_overrides(command):
        return ("git", subcommand)
    return ()


def describe_data_loss(command: SimpleCommand) -> str:
    """Describe the data that `command` discards. Return "" if it discards none."""
    git = strip_global_options(command)
    operands = git.operands[1:]
    match _get_subcommand(command):
        case "reset" if git.has_option("--hard"):
            return "uncommitted changes"
        case "checkout" | "switch" if git.has_option("-f", "--force", "--discard-changes") or "." in operands:
            return "uncommitted changes"
        case "restore" if "." in operands and (
            git.has_option("-W", "--worktree") or not git.has_option("-S", "--staged")
        ):
            return "uncommitted changes"
        case "clean" if not git.has_option("-n", "--dry-run"):
            return "untracked files"
        case "push" if git.has_option("-f", "--force-with-lease", "--mirror", "-d", "--delete", "--prune") or any(
            word.startswith(("+", ":")) for word in operands
        ):
            return "history on the remote"
        case "branch" if git.has_option("-D") or (git.has_option("-d", "--delete") and git.has_option("-f", "--force")):
            return "unmerged branches"
        case "stash" if operands[:1] in (["drop"], ["clear"]):
            return "stashed changes"
        case "reflog" if operands[:1] in (["expire"], ["delete"]):
            return "the reflog"
        case "filter-branch" | "filter-repo":
            return "history"
    return ""


def list_remote_urls(command: SimpleCommand, cwd: Path, *, read_config: bool = True) -> list[str]:
    """Return the URLs or paths that `command` would contact. An unknown destination is listed as ""."""
    subcommand = _get_subcommand(command)
    operands = strip_global_options(command).operands[1:]
    if (subcommand, *operands[:1]) in (
        ("submodule", "update"),
        ("submodule", "add"),
        ("remote", "update"),
        ("lfs", "pull"),
        ("lfs", "push"),
        ("subtree", "push"),
    ):
        return [""]
    if subcommand not in _REMOTE_SUBCOMMANDS:
        return []
    if explicit_urls := [word for word in operands if re.match(r"\w+://|[\w.-]+@[\w.-]+:|[/~]|\.\.?(/|$)", word)]:
        return explicit_urls[:1]
    if subcommand == "clone":
        source = "".join(parse_arguments(strip_global_options(command).arguments, _CLONE_VALUE_OPTIONS).operands[1:2])
        return [source if ":" in source or os.path.isdir(cwd / source) else ""]  # noqa: PTH112
    if not read_config:
        return [""]
    urls: dict[str, list[str]] = {}
    for key, value in gitconfig.parse_config(gitconfig.read_config(find_git_directory(cwd) / "config")):
        if match := re.fullmatch(r"remote\.(.+)\.(?:push)?url", key):
            urls.setdefault(match[1], []).append(value)
    remote = "".join(operands[:1])
    if (
        remote
        and remote not in urls
        and (":" in remote or any(os.path.lexists(cwd / (remote + suffix)) for suffix in ("", ".git")))
    ):
        return [remote]
    return urls.get(remote) or [url for remote_urls in urls.values() for url in remote_urls] or [""]


def find_git_directory(cwd: Path) -> Path:
    return next(
        (directory / ".git" for directory in (cwd, *cwd.parents) if os.path.lexists(directory / ".git")), cwd / ".git"
    )


def is_checkout(command: SimpleCommand) -> bool:
    return (
        command.name == "git"
        and command.is_standard_program
        and not has_config_overrides(command)
        and _get_subcommand(command) in _CHECKOUT_SUBCOMMANDS
    )


def get_changed_protected_file(command: SimpleCommand) -> str:
    """Return the file in `.git` that `command` changes in a way that git later acts on, or ""."""
    git = strip_global_options(command)
    operands = [word for word in git.operands[1:] if word != "set"]
    match _get_subcommand(command):
        case "config" if (
            len(operands) > 1 and operands[0] not in ("get", "unset") and not gitconfig.is_harmless_key(operands[0])
        ):
            return "" if git.has_option("--get", "--global", "--system", "--file", "-f", "--unset") else "config"
        case "remote" if operands[:1] == ["set-url"]:
            return "config"
    return ""
