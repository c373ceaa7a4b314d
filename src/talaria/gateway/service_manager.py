"""Installs and controls the gateway as a systemd or launchd service."""

import hashlib
import os
import plistlib
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import override

from talaria.config.home import Home
from talaria.core.errors import TalariaError
from talaria.core.i18n import gettext
from talaria.gateway.status import LAUNCHD_VARIABLE
from talaria.gateway.systemd_units import render_unit
from talaria.sandbox.environment import build_module_command
from talaria.util.files import write_text
from talaria.util.network_variables import CERTIFICATE_NAMES

# The service file is world-readable, so this must not include secrets.
_INHERITED_VARIABLES = ("PATH", "LANG", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", *CERTIFICATE_NAMES)


class ServiceManager(ABC):
    def __init__(self, home: Home) -> None:
        self.home = home
        self.user_home = Path(home.environ.get("HOME") or Path.home())
        is_default_root = home.root == (self.user_home / ".talaria").resolve()
        self.name = "talaria" + ("" if is_default_root else "-" + hashlib.sha256(bytes(home.root)).hexdigest()[:8])
        profile_arguments = [] if home.profile == "default" else ["-p", home.profile]
        self.argv, _ = build_module_command("talaria", *profile_arguments, "gateway", "run")
        self.environ = {name: home.environ[name] for name in _INHERITED_VARIABLES if home.environ.get(name)}
        self.environ |= {"HOME": str(self.user_home), "TALARIA_HOME": str(home.root)}

    @property
    @abstractmethod
    def service_file(self) -> Path: ...

    @abstractmethod
    def render_service_file(self) -> str: ...

    @abstractmethod
    def run_action(self, action: str) -> None:
        """Run `action`, which is one of enable, disable, start and stop."""

    def install_service(self) -> None:
        """Write the service file and enable the service. If enabling fails, a newly created file is removed."""
        file_existed = self.service_file.exists()
        write_text(self.service_file, self.render_service_file(), 0o644)
        try:
            self.run_action("enable")
        except TalariaError as error:
            if not file_existed:
                self.service_file.unlink()
            raise TalariaError(t"{error}\nWithout a service manager, use `talaria gateway run`.") from None

    def uninstall_service(self) -> None:
        self.run_action("stop")
        self.run_action("disable")
        self.service_file.unlink()

    def get_install_hint(self) -> str:
        return ""

    def _run_command(self, *argv: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        try:
            result = subprocess.run(argv, env=dict(self.home.environ), capture_output=True, text=True, timeout=120)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise TalariaError(t"Cannot run {argv[0]}: {error}.") from None
        if check and result.returncode:
            raise TalariaError(t"`{' '.join(argv)}` failed: {result.stderr.strip()}")
        return result


class SystemdManager(ServiceManager):
    """Manages a user unit, or a system unit if `system` is true."""

    def __init__(self, home: Home, *, system: bool) -> None:
        super().__init__(home)
        self._is_system_unit = system

    @property
    @override
    def service_file(self) -> Path:
        config = Path(self.home.environ.get("XDG_CONFIG_HOME") or self.user_home / ".config")
        unit_directory = Path("/etc/systemd/system") if self._is_system_unit else config / "systemd/user"
        return unit_directory / f"{self.name}.service"

    @override
    def render_service_file(self) -> str:
        return render_unit(self.argv, self.environ, system=self._is_system_unit)

    @override
    def run_action(self, action: str) -> None:
        systemctl = ["systemctl"] if self._is_system_unit else ["systemctl", "--user"]
        if action == "enable":
            self._run_command(*systemctl, "daemon-reload")
        self._run_command(*systemctl, action, self.service_file.name)

    @override
    def get_install_hint(self) -> str:
        user = self.home.environ.get("USER", "")
        survives_logout = self._is_system_unit or (user and Path("/var/lib/systemd/linger", user).exists())
        return "" if survives_logout else gettext(t"To keep it running after you log out: loginctl enable-linger")


class LaunchdManager(ServiceManager):
    @property
    @override
    def service_file(self) -> Path:
        return self.user_home / "Library/LaunchAgents" / f"{self.name}.gateway.plist"

    @override
    def render_service_file(self) -> str:
        agent = {
            "Label": self.service_file.stem,
            "ProgramArguments": self.argv,
            "EnvironmentVariables": self.environ | {LAUNCHD_VARIABLE: "1"},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": 30,
            "StandardErrorPath": str(self._log_file),
        }
        return plistlib.dumps(agent).decode()

    @property
    def _log_file(self) -> Path:
        return self.home.get_profile_home("default").logs / "launchd.log"

    @override
    def install_service(self) -> None:
        self.home.get_profile_home("default").create_directories()
        self._log_file.parent.mkdir(mode=0o700, exist_ok=True)
        super().install_service()

    @override
    def get_install_hint(self) -> str:
        return gettext(t"With invalid settings it stays stopped, and writes the reason to {self._log_file}.")

    @override
    def run_action(self, action: str) -> None:
        domain = f"gui/{os.getuid()}"
        target = f"{domain}/{self.service_file.stem}"
        is_loaded = not self._run_command("launchctl", "print", target, check=False).returncode
        if action == "start" and is_loaded:
            self._run_command("launchctl", "kickstart", target)
        elif action == "start":
            self._run_command("launchctl", "bootstrap", domain, str(self.service_file))
        elif action == "stop" and is_loaded:
            self._run_command("launchctl", "bootout", target)
        elif action == "enable":
            self._run_command("launchctl", "enable", target)


def create_service_manager(home: Home) -> ServiceManager:
    return LaunchdManager(home) if sys.platform == "darwin" else SystemdManager(home, system=os.geteuid() == 0)
