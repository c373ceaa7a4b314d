"""Matches a parsed shell command line against the command prefixes of permission rules."""

import shlex
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Self

from talaria.config.permission_rules import PermissionRule
from talaria.policy import git, known_programs, network_programs, package_managers
from talaria.policy.shell_parser import SimpleCommand, parse_script

_INSTALL_RULE_KINDS = ("network", "packages")
_CONNECTION_RULE_KINDS = (*_INSTALL_RULE_KINDS, "host", "read", "secret")


class CommandLine:
    """A shell command line, which may consist of several simple commands.

    If it `runs_unseen_code`, such as unguarded git hooks, no rule for a command prefix allows it.
    """

    def __init__(self, text: str, *, runs_unseen_code: bool = False) -> None:
        self._script = script = parse_script(text)
        self._is_opaque = script.is_opaque or runs_unseen_code
        active_commands = [command for command in script.commands if not known_programs.is_inert(command)]
        self._active_commands = active_commands or script.commands
        # The commands that could use a credential or a connection that is granted to the line.
        self._connecting_commands = [
            command for command in self._active_commands if not git.is_local(command)
        ] or self._active_commands
        self._is_fully_parsed = not self._is_opaque and not script.inputs

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Create a command line for the skill or tool `name`, which rules match like a command."""
        line = cls(shlex.quote(name))
        line.signatures = [(name,)]
        return line

    @cached_property
    def signatures(self) -> list[tuple[str, ...]]:
        """The signature of each command, such as `("git", "push")`. Empty unless every command has one.

        Inert commands and local git commands are ignored.
        """
        signatures = list(dict.fromkeys(map(known_programs.get_signature, self._connecting_commands)))
        return signatures if self._is_fully_parsed and all(signatures) else []

    @property
    def is_package_install(self) -> bool:
        commands = self._list_install_commands()
        return self._is_fully_parsed and bool(commands) and all(map(package_managers.is_install, commands))

    @property
    def uses_only_proxy(self) -> bool:
        """Whether the line connects somewhere, and only with programs that are known to use the egress proxy."""
        commands = [command for command in self._list_install_commands() if not known_programs.is_read_only(command)]
        return bool(commands) and all(
            package_managers.get_index_subcommand(command)
            or (_is_network_command(command) and network_programs.supports_proxy(command))
            for command in commands
        )

    def _list_install_commands(self) -> list[SimpleCommand]:
        """Return the connecting commands without environment setup, and with `.venv/bin/pip` and the like as `pip`.

        An install runs the code of the packages that it names, so it does not matter which copy of `pip` runs.
        """
        return [
            replace(command, words=(command.name, *command.arguments))
            if package_managers.may_contact_index(command)
            else command
            for command in self._connecting_commands
            if not package_managers.is_environment_setup(command)
        ]

    def contains_command(self, words: tuple[str, ...]) -> bool:
        """Return whether any command contains `words`, regardless of extra or reordered options."""
        return bool(words) and (
            self._script.has_unparsed_part or any(_matches_loosely(command, words) for command in self._script.commands)
        )

    def find_covering_rules(self, rules: list[PermissionRule]) -> list[PermissionRule]:
        """Return the `rules` that together match every command, or [] if a command has no match."""
        if self._is_opaque:
            return []
        sandbox_rules = [rule for rule in rules if rule.kind != "unsandboxed"]
        connection_rules = [rule for rule in rules if rule.kind in _CONNECTION_RULE_KINDS]
        install_rules = [rule for rule in rules if rule.kind in _INSTALL_RULE_KINDS]
        return (
            _cover_all_commands(self._active_commands, sandbox_rules)
            or _cover_all_commands(self._connecting_commands, connection_rules)
            or _cover_all_commands(self._list_install_commands(), install_rules)
            or self._find_unsandboxed_rules([rule for rule in rules if rule.kind == "unsandboxed"])
        )

    def _find_unsandboxed_rules(self, rules: list[PermissionRule]) -> list[PermissionRule]:
        """Like `find_covering_rules`, for a line that nothing confines: a redirection or an expansion has no match."""
        if self._script.inputs or self._script.outputs:
            return []
        matching_rules = [
            next((rule for rule in rules if _matches_unsandboxed(command, rule.command_prefix)), None)
            for command in self._active_commands
        ]
        return list(dict.fromkeys(filter(None, matching_rules))) if all(matching_rules) else []

    def find_rules_covering_deletions(self, rules: list[PermissionRule]) -> list[PermissionRule]:
        """Return the `rules` that together match every destructive command, or [] if one has no match."""
        return _cover_all_commands(list(filter(_is_destructive, self._script.commands)), rules)

    def rule_implies_need(self, kind: str, words: tuple[str, ...]) -> bool:
        """Return whether a "run" rule with the prefix `words` also grants a need of `kind`.

        A rule for `git push` grants its network access, but only a rule for `git push -f` grants a force push.
        """
        if kind == "destroy":
            return not words or _is_destructive(SimpleCommand(words)) or _is_destructive(SimpleCommand((*words, "x")))
        commands = [command for command in self._script.commands if not words or _starts_with(command, words)]
        if kind == "packages" and any(map(package_managers.may_contact_index, commands)):
            return True
        return any(
            _is_network_command(command) or (kind == "network" and package_managers.get_index_subcommand(command))
            for command in commands
        )


def _is_network_command(command: SimpleCommand) -> bool:
    if command.name == "git":
        return bool(git.list_remote_urls(command, Path("/"), read_config=False))
    return network_programs.is_network_client(command)


def _is_destructive(command: SimpleCommand) -> bool:
    return bool(
        git.describe_data_loss(command) if command.name == "git" else known_programs.list_bulk_deleted_paths(command)
    )


def _cover_all_commands(commands: list[SimpleCommand], rules: list[PermissionRule]) -> list[PermissionRule]:
    matching_rules = [
        next((rule for rule in rules if _starts_with(command, rule.command_prefix)), None) for command in commands
    ]
    return list(dict.fromkeys(filter(None, matching_rules))) if all(matching_rules) else []


def _starts_with(command: SimpleCommand, words: tuple[str, ...]) -> bool:
    if command.is_altered:
        return False
    spellings = [command.words, known_programs.get_signature(command)]
    if command.is_standard_program and (command.name != "git" or not git.has_config_overrides(command)):
        spellings.append(known_programs.normalize_words(command))
    return any(
        len(spelling) >= len(words) and all(map(_matches_word, spelling, words, strict=False)) for spelling in spellings
    )


def _matches_unsandboxed(command: SimpleCommand, words: tuple[str, ...]) -> bool:
    """Return whether `command` starts with `words`, with or without a plain `sudo` before it."""
    if not command.is_literal or (command.is_altered and not command.elevation):
        return False
    if command.elevation and words[: len(command.elevation)] == command.elevation:
        words = words[len(command.elevation) :]
    elif len(command.elevation) > 1:  # the rule must name an option such as `-u postgres`
        return False
    further_arguments = SimpleCommand((command.name, *(word for word in command.arguments if word not in words)))
    return _starts_with(SimpleCommand(command.words), words) and not package_managers.may_run_local_code(
        further_arguments
    )


def _matches_word(word: str, pattern: str) -> bool:
    return word == pattern or ("*" in pattern and fnmatchcase(word, pattern))


def _matches_loosely(command: SimpleCommand, words: tuple[str, ...]) -> bool:
    """Return whether `command` contains `words`: operands in the same order, options in any order."""
    name, *arguments = known_programs.normalize_words(command)
    expected_name, *expected_arguments = known_programs.normalize_words(SimpleCommand(words))
    if not (_matches_word(name, expected_name) or _matches_word(command.name, words[0])):
        return False
    operands = iter(arguments)
    for word in expected_arguments:
        if word.startswith("--"):
            is_present = command.has_option(word.partition("=")[0]) or any(
                _matches_word(argument, word) for argument in arguments
            )
        elif word.startswith("-") and word != "-":
            is_present = all(command.has_option(f"-{flag}") for flag in word[1:])
        else:
            is_present = any(_matches_word(argument, word) for argument in operands)
        if not is_present:
            return False
    return True
