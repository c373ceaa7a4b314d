"""Gives commands the package mirrors in ~/.npmrc and ~/.m2/settings.xml, which are hidden for their credentials."""

import os
import re
from contextlib import suppress
from pathlib import Path

from talaria.sandbox.nofollow import open_directory, open_file
from talaria.sandbox.path_permissions import PathPermissions
from talaria.sandbox.variable_filter import remove_url_credentials

_NPM_SETTING = re.compile(
    r"^[ \t]*((?:@[\w.-]+:)?registry|cafile|strict-ssl|ignore-scripts|min-release-age|before|save-exact|save-prefix"
    r"|legacy-peer-deps|engine-strict|prefix|fund|audit|update-notifier|omit-lockfile-registry-resolved)"
    r"[ \t]*=[ \t]*(.*?)[ \t]*$",
    re.MULTILINE,
)
_MAVEN_MIRROR_FIELDS = ("id", "mirrorOf", "url", "blocked")


def copy_npm_settings(permissions: PathPermissions) -> dict[str, str]:
    """Copy the settings in ~/.npmrc that are not credentials, and return the variables that select the copy."""
    if (data := _read_hidden_file(permissions, ".npmrc")) is None:
        return {}
    text = data.decode("utf-8-sig", "replace").replace("\r", "\n")
    settings = {key: remove_url_credentials(value) for key, value in _NPM_SETTING.findall(text)}
    copy_path = permissions.temp_directory / "cache/npmrc"
    _replace_file(copy_path, "".join(f"{key}={value}\n" for key, value in settings.items()).encode())
    variables = {"npm_config_userconfig": str(copy_path)}
    # Yarn and Bun read only this variable, but it would override the registry in the project's own file.
    if "registry" in settings and not os.access(permissions.workspace / ".npmrc", os.F_OK):
        variables["npm_config_registry"] = settings["registry"].strip("\"'")
    return variables


def copy_maven_settings(permissions: PathPermissions) -> Path | None:
    """Copy the mirrors in ~/.m2/settings.xml, and return the home directory that holds the copy.

    Maven does not start if its settings file exists and is unreadable.
    """
    if (data := _read_hidden_file(permissions, ".m2/settings.xml")) is None:
        return None
    from xml.etree import ElementTree

    settings = ElementTree.Element("settings")
    mirrors = ElementTree.SubElement(settings, "mirrors")
    try:
        user_settings = ElementTree.fromstring(data)
    except ElementTree.ParseError:
        return None  # Maven then reports the unreadable file, instead of ignoring its mirrors
    for user_mirror in user_settings.iterfind("{*}mirrors/{*}mirror"):
        mirror = ElementTree.SubElement(mirrors, "mirror")
        for name in _MAVEN_MIRROR_FIELDS:
            if text := user_mirror.findtext(f"{{*}}{name}"):
                ElementTree.SubElement(mirror, name).text = remove_url_credentials(text)
    home_directory = permissions.temp_directory / "cache/maven"
    _replace_file(home_directory / ".m2/settings.xml", ElementTree.tostring(settings))
    return home_directory


def _read_hidden_file(permissions: PathPermissions, relative_path: str) -> bytes | None:
    """Return the content of a file in the user's home, or None if it is missing, forbidden or readable by commands."""
    path = f"{permissions.user_home}/{relative_path}"
    if os.access(path, os.R_OK) and not permissions.can_read(path) and not permissions.is_forbidden(path):
        with suppress(OSError):
            return Path(path).read_bytes()
    return None


def _replace_file(path: Path, data: bytes) -> None:
    """Write `path` atomically without following a symlink, because commands control its directory."""
    with suppress(OSError), open_file(path) as current_file:
        if current_file.read(len(data) + 1) == data:  # replacing a file takes milliseconds on ext4
            return
    temp_name = f".{path.name}.{os.urandom(4).hex()}"
    with suppress(OSError), open_directory(path.parent, create=True) as directory_fd:
        descriptor = os.open(temp_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=directory_fd)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.rename(temp_name, path.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
