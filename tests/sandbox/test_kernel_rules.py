"""The compiled seccomp filter and the cached Landlock ruleset must equal the rules that they are built from."""

import os
import random
import struct
import subprocess
import sys

import pytest

from talaria.sandbox import seccomp, syscalls
from talaria.sandbox.detection import is_mechanism_available
from talaria.sandbox.landlock import RulesetCache
from talaria.sandbox.path_permissions import AccessLevel
from talaria.sandbox.profile import SandboxProfile
from talaria.sandbox.restricted_spawn import spawn_restricted


def run_filter(code, number, arguments):
    data = struct.pack("IIQ6Q", number, syscalls.AUDIT_ARCHITECTURES[os.uname().machine], 0, *arguments)
    index = accumulator = 0
    while True:
        opcode, true_offset, false_offset, operand = struct.unpack_from("HBBI", code, index * 8)
        index += 1
        match opcode:
            case seccomp._RETURN:
                return operand
            case seccomp._LOAD:
                (accumulator,) = struct.unpack_from("I", data, operand)
            case seccomp._AND:
                accumulator &= operand
            case seccomp._JUMP:
                index += operand
            case seccomp._IF_EQUAL:
                index += true_offset if accumulator == operand else false_offset
            case seccomp._IF_AT_LEAST:
                index += true_offset if accumulator >= operand else false_offset


def find_expected_action(rules, arguments):
    for _, action, conditions in rules:
        if all(arguments[abs(index)] >> (32 if index < 0 else 0) & mask == value for index, mask, value in conditions):
            return action
    return seccomp._ALLOW


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("seed", range(24))
def test_filter_applies_the_first_matching_rule(seed):
    rng = random.Random(seed)
    abi, socket_mode = rng.choice([0, 1, 4, 7]), rng.choice(["borrow", "make", None])
    network, brokers_files, *flags = (rng.random() < 0.5 for _ in range(5))
    options = dict(zip(("brokers_creation", "reports_writes", "has_ipc_namespace"), flags, strict=True))
    code = seccomp.compile_filter(abi, network, brokers_files, socket_mode, **options, can_preallocate=False)
    rules = [
        *seccomp._generate_rules(abi, network, brokers_files, socket_mode, **options),
        *seccomp._generate_preallocation_rules(),
    ]
    for number in range(500):
        own_rules = [rule for rule in rules if syscalls.get_syscall_numbers().get(rule[0]) == number]
        for conditions in [(), *(rule[2] for rule in own_rules for _ in range(4))]:
            arguments = [rng.choice([0, 1, 2, 2**32, rng.getrandbits(64)]) for _ in range(6)]
            for index, _, value in conditions:
                if index >= 0 and rng.random() < 0.9:
                    arguments[index] = value
            assert run_filter(code, number, arguments) == find_expected_action(own_rules, arguments)


@pytest.mark.skipif(not is_mechanism_available("landlock"), reason="needs Landlock")
def test_cached_ruleset_follows_added_and_moved_entries(tmp_path):
    closed_directory = tmp_path / "closed"
    closed_directory.mkdir()
    rulesets = RulesetCache()

    def can_read(path):
        profile = SandboxProfile({"/": AccessLevel.READ, str(closed_directory): AccessLevel.CLOSED}, str(tmp_path))
        child, notify_fd, _ = spawn_restricted(
            lambda: subprocess.Popen(["cat", path]), rulesets.get_ruleset(profile), network=False
        )
        status = child.wait()
        if notify_fd is not None:
            os.close(notify_fd)
        return status == 0

    for name in ("first", "second"):
        (tmp_path / name).touch()
        assert can_read(tmp_path / name)
    (tmp_path / "second").rename(closed_directory / "second")
    assert not can_read(closed_directory / "second")
    assert can_read(tmp_path / "first")
    rulesets.close()


def test_existing_paths_are_found_among_many_missing_ones(tmp_path):
    names = [*(f".missing{number}" for number in range(20)), ".config/absent", ".dangling"]
    existing_names = [".config/gh", ".SSH", ".ключ", "plain"]
    for name in existing_names:
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / ".dangling").symlink_to("nowhere")
    rules = {f"{home}/{name}": AccessLevel.CLOSED for home in (tmp_path, "/absent") for name in names + existing_names}
    assert list(SandboxProfile(rules, "").existing_paths) == sorted(f"{tmp_path}/{name}" for name in existing_names)
    (tmp_path / ".missing7").touch()
    assert f"{tmp_path}/.missing7" in SandboxProfile(rules, "").existing_paths
