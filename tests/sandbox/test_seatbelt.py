"""Evaluates the generated Seatbelt profile with a model of its precedence, since Seatbelt cannot run on Linux."""

import re
from fnmatch import fnmatch

import pytest

from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.path_permissions import AccessLevel, is_within, look_up_level
from talaria.sandbox.wrappers import build_seatbelt_argv


def parse_rules(text):
    stack = [[]]
    for token in re.findall(r'"[^"]*"|[()]|[^\s()]+', text):
        if token == "(":
            stack.append([])
        elif token == ")":
            expression = stack.pop()
            stack[-1].append(expression)
        else:
            stack[-1].append(token.strip('"'))
    (rules,) = stack
    return rules


def is_allowed(argv, operation, target):
    """Rules that name `operation` come first, then wildcard rules. Within each group, the last match applies."""
    parameters = dict(argument[2:].split("=", 1) for argument in argv[3:-1])

    def matches_filter(kind, *values):
        value = parameters[values[-1][1]] if isinstance(values[-1], list) else values[-1]
        return is_within(target, value) if kind == "subpath" else value in (target, "ip")

    def matches_wildcard(name):
        return fnmatch(operation, name)

    for matches_name in (operation.__eq__, matches_wildcard):
        for action, *terms in reversed(parse_rules(argv[2])):
            filters = [term for term in terms if isinstance(term, list)]
            if any(matches_name(term) for term in terms if isinstance(term, str)) and (
                not filters or any(matches_filter(*term) for term in filters)
            ):
                return action == "allow"
    return False


def build_profile(harness, **settings):
    launcher = Launcher(harness.home, TerminalSettings(**settings), Secrets(harness.home))
    return launcher.build_sandbox_profile(LaunchSpec(["true"], harness.home.workspace))


def test_model_prefers_a_specific_operation_to_a_later_wildcard():
    text = '(deny file-read-data (subpath "/a")) (allow file-read* (subpath "/"))'
    assert [is_allowed(["", "-p", text, "--"], "file-read-data", path) for path in ("/a/b", "/c")] == [False, True]


@pytest.mark.parametrize("confined", [False, True])
def test_profile_enforces_each_path_level(harness, confined):
    profile = build_profile(harness, confined=confined)
    argv = build_seatbelt_argv(profile)
    assert look_up_level(profile.rules, str(harness.home.workspace)) == AccessLevel.WRITE
    for path in (f"{directory.rstrip('/')}/file" for directory in profile.rules):
        level = look_up_level(profile.rules, path)
        assert is_allowed(argv, "file-read-data", path) == (level >= AccessLevel.READ), path
        assert is_allowed(argv, "file-write-data", path) == (level == AccessLevel.WRITE), path
    assert all(is_allowed(argv, "file-read-data", path) for path in ("/", "/dev/fd/3", "/dev/null"))


def test_profile_allows_only_the_port_of_the_proxy(harness):
    argv = build_seatbelt_argv(build_profile(harness), proxy_port=5000)
    targets = ("localhost:5000", "localhost:5001", "example.test:5000", "/private/var/run/mDNSResponder")
    assert [is_allowed(argv, "network-outbound", target) for target in targets] == [True, False, False, False]
