"""Runs git, the installers and other Talaria versions for the updater."""

import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.core.errors import TalariaError
from talaria.core.text import format_code_block

PROGRAM_TIMEOUT_SECONDS = 1800
_MAX_ERROR_LINES = 6
_MAX_ERROR_CHARS = 1500


class ProgramRunner:
    """Runs programs with the network configuration of the default profile, and masks its secrets in their errors."""

    def __init__(self, home: Home) -> None:
        self.secrets = Secrets(home.get_profile_home("default"))
        stored = {name: value for name, value in self.secrets.stored.items() if name.startswith(("PIP_", "UV_"))}
        self.environ = {**home.environ, **stored, **self.secrets.network_environ, "GIT_TERMINAL_PROMPT": "0"}
        self.environ.pop("PYTHONPATH", None)  # it would shadow the version under test

    def run_program(
        self, *argv: str | Path, environ: Mapping[str, str] = {}, check: bool = True, detach: bool = False
    ) -> str:
        """Return the stdout of `argv`. A failure raises `TalariaError`, or returns "" if `check` is false.

        With `detach`, a signal to the updater's process group does not reach the program.
        """
        program = Path(argv[0]).name
        try:
            result = subprocess.run(
                argv,
                env={**self.environ, **environ},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PROGRAM_TIMEOUT_SECONDS,
                start_new_session=detach,
            )
        except OSError as error:
            raise TalariaError(t"Cannot run {program}: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise TalariaError(t"{program} did not finish in {PROGRAM_TIMEOUT_SECONDS} s.") from None
        if result.returncode == -signal.SIGKILL and check:
            raise TalariaError(t"{program} was killed, probably because the machine has too little free memory.")
        if result.returncode and check:
            output = self.summarize_output(result.stderr or result.stdout)
            raise TalariaError(t"{program} exited with status {result.returncode}:\n{output}")
        return "" if result.returncode else result.stdout.strip()

    def run_git(self, repository: str | Path, *arguments: str, check: bool = True, detach: bool = False) -> str:
        return self.run_program("git", "-C", repository, *arguments, check=check, detach=detach)

    def summarize_output(self, output: str) -> str:
        """Return the last lines of `output`, which name the cause of a failure, as a code block with secrets masked."""
        lines = self.secrets.mask_text(output).strip().splitlines()[-_MAX_ERROR_LINES:]
        return format_code_block("\n".join(lines)[-_MAX_ERROR_CHARS:])
