"""Classifies the commands of package managers: which reach a package index, and which change the system."""

import os
import re
from pathlib import Path

from talaria.policy.command_options import parse_arguments, split_names
from talaria.policy.shell_parser import SimpleCommand

_NPM_SUBCOMMANDS = "add audit ci create dlx i info install outdated publish search up update upgrade view"
_CONDA_SUBCOMMANDS = "create install search update"
# The subcommands that always contact an index.
_INDEX_SUBCOMMANDS = {
    name: split_names(subcommands)
    for name, subcommands in {
        "apt": "download source", "apt-get": "download source", "brew": "fetch", "bun": _NPM_SUBCOMMANDS,
        "bundle": "add install update", "cargo": "add fetch install publish search update",
        "composer": "install require update", "conda": _CONDA_SUBCOMMANDS, "conda env": "create update",
        "dotnet": "add restore", "gem": "fetch install push update", "go": "get install",
        "go mod": "download tidy vendor", "mamba": _CONDA_SUBCOMMANDS, "micromamba": _CONDA_SUBCOMMANDS,
        "npm": _NPM_SUBCOMMANDS, "pdm": "add install lock sync update", "pip": "download index install wheel",
        "pipenv": "install lock sync update", "pipx": "install run upgrade", "pnpm": _NPM_SUBCOMMANDS,
        "poetry": "add install lock publish sync update", "twine": "upload", "uv": "add lock publish sync",
        "uv pip": "compile install sync", "uv tool": "install run upgrade", "yarn": _NPM_SUBCOMMANDS,
    }.items()
}  # fmt: skip
# These programs contact an index only if a dependency is missing, so the egress proxy asks when they do.
_ON_DEMAND_PROGRAMS = split_names("bunx cargo dotnet go gradle gradlew mvn mvnw nox npx tox uv uvx")
_INSTALL_SUBCOMMANDS = split_names("add ci get i install require sync")
_VALUE_OPTIONS = split_names("-C --cache-dir --cwd --dir --directory --filter --prefix --project --python")
_APT_SUBCOMMANDS = "autopurge autoremove build-dep clean dist-upgrade full-upgrade install purge reinstall remove"
_DNF_SUBCOMMANDS = "autoremove downgrade erase groupinstall install makecache reinstall remove update upgrade"
_SYSTEM_SUBCOMMANDS = {
    name: split_names(subcommands)
    for names, subcommands in {
        "apt apt-get aptitude": f"{_APT_SUBCOMMANDS} update upgrade", "apt-mark": "auto hold manual unhold",
        "dnf microdnf yum": _DNF_SUBCOMMANDS, "apk": "add del fix update upgrade",
        "zypper": "dup in install patch ref refresh remove rm up update",
        "snap": "disable enable install refresh remove revert", "flatpak": "install uninstall update",
        "brew": "install reinstall remove tap uninstall update upgrade",
    }.items()
    for name in names.split()
}  # fmt: skip
_SYSTEM_OPTIONS = {
    "dpkg": re.compile(r"-[irP]|--(configure|install|purge|remove)"),
    "rpm": re.compile(r"-[eiU][vh]*|--(erase|install|upgrade)"),
    "pacman": re.compile(r"-S[yuc]*|-[RU]\w*"),
}
_PLAIN_SYSTEM_ARGUMENT = re.compile(
    r"-[yqf]+|--(assume-yes|classic|needed|no-cache|no-install-recommends|noconfirm|only-upgrade|purge|quiet|reinstall"
    r"|yes)|-S[yu]*|\w[\w.+:=~@-]*(?<!\.deb)(?<!\.rpm)(?<!\.apk)(?<!\.snap)(?<!\.rb)"
)


def normalize_program(command: SimpleCommand) -> tuple[str, ...]:
    """Return the words of `command` with the program's canonical name: `python3 -m pip` and `pip3` become `pip`."""
    name = command.name
    arguments = command.arguments
    if re.fullmatch(r"python[\d.]*", name) and arguments[:2] in (("-m", "pip"), ("-m", "uv"), ("-m", "twine")):
        return arguments[1:]
    return ("pip" if re.fullmatch(r"pip[\d.]*", name) else name, *arguments)


def get_index_subcommand(command: SimpleCommand) -> tuple[str, ...]:
    """Return the program and subcommand, such as `("pip", "install")`, if they always contact a package index."""
    name, *arguments = normalize_program(command)
    if (name, *arguments) in (("yarn",), ("bundle",)):
        return (name, "install")
    operands = parse_arguments(arguments, _VALUE_OPTIONS).operands
    for depth in (0, 1):
        subcommands = _INDEX_SUBCOMMANDS.get(" ".join([name, *operands[:depth]]), frozenset())
        if subcommands.intersection(operands[depth : depth + 1]):
            return (name, *operands[: depth + 1])
    return ()


def may_contact_index(command: SimpleCommand) -> bool:
    is_offline = {"--offline", "--no-index", "--help", "--version"}.intersection(command.arguments)
    return not is_offline and (command.name in _ON_DEMAND_PROGRAMS or bool(get_index_subcommand(command)))


def will_contact_index(command: SimpleCommand, cwd: Path) -> bool:
    if not may_contact_index(command):
        return False
    if command.name in ("npx", "bunx"):
        program = "".join(command.operands[:1])
        is_installed = any(os.path.lexists(parent / "node_modules/.bin" / program) for parent in (cwd, *cwd.parents))
        return bool(program) and not is_installed and not {"--no", "--no-install"}.intersection(command.arguments)
    if command.words[:2] == ("uv", "run"):
        return any(word.startswith("--with") for word in command.arguments)
    return command.name == "uvx" or bool(get_index_subcommand(command))


def list_package_urls(command: SimpleCommand) -> list[str]:
    """Return the URLs of packages and indexes in the arguments of an install command."""
    return [match[0] for word in command.arguments if (match := re.search(r"[a-z+]{1,16}://\S+", word))]


def is_install(command: SimpleCommand) -> bool:
    return bool(_INSTALL_SUBCOMMANDS.intersection(get_index_subcommand(command)[-1:]))


def is_environment_setup(command: SimpleCommand) -> bool:
    """Return whether `command` creates or activates the environment that an install on the same line uses."""
    name = command.name
    arguments = command.arguments
    if name in ("source", "."):
        return len(arguments) == 1 and arguments[0].endswith("/bin/activate")
    if re.fullmatch(r"python[\d.]*", name):
        return arguments[:2] in (("-m", "venv"), ("-m", "virtualenv"), ("-m", "ensurepip"))
    return (
        name in ("mkdir", "virtualenv")
        or (name, *arguments[:1]) in (("uv", "venv"), ("uv", "init"))
        or (name, *arguments) in (("npm", "init", "-y"), ("npm", "init", "--yes"))
    )


def get_system_subcommand(command: SimpleCommand) -> tuple[str, ...]:
    """Return the program and subcommand, such as `("apt-get", "install")`, if they change the system's packages."""
    name = command.name
    if pattern := _SYSTEM_OPTIONS.get(name):
        return next(((name, word) for word in command.arguments if pattern.fullmatch(word)), ())
    if name not in _SYSTEM_SUBCOMMANDS:
        return ()
    arguments = parse_arguments(command.arguments, ("-c", "-o", "-t"))
    is_simulation = arguments.has_option("--dry-run", "--simulate", "--print-uris", "--help") or (
        name.startswith("apt") and arguments.has_option("-s")
    )
    subcommand = "".join(arguments.operands[:1])
    return (name, subcommand) if subcommand in _SYSTEM_SUBCOMMANDS[name] and not is_simulation else ()


def may_run_local_code(command: SimpleCommand) -> bool:
    """Return whether the system package manager `command` has an argument that could name a local package or a hook."""
    return command.name in _SYSTEM_SUBCOMMANDS and not all(map(_PLAIN_SYSTEM_ARGUMENT.fullmatch, command.arguments))
