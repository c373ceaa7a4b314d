"""Runs ssh, scp or sftp through the egress proxy, since they ignore the proxy variables.

The scripts in `bin` run this file inside the sandbox, without site packages, so it imports only the standard library.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

SSH_USER_AGENT = "talaria-ssh"
_WRAPPER_DIRECTORY = Path(__file__).resolve().with_name("bin")
_CHUNK_BYTES = 2**18


def run_client(name: str, arguments: list[str]) -> None:
    """Replace this process with the real program `name`."""
    directories = [directory for directory in os.get_exec_path() if Path(directory).resolve() != _WRAPPER_DIRECTORY]
    if not (program := shutil.which(name, path=os.pathsep.join(directories))):
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    if "EGRESS_PROXY" not in os.environ:
        options = []
    elif name == "ssh":
        options = _build_ssh_options(program, arguments)
    else:
        options = ["-S", str(_WRAPPER_DIRECTORY / "ssh")]
    # For a jump host, ssh runs its own argv[0], which must therefore be the wrapper.
    os.execv(program, [str(_WRAPPER_DIRECTORY / name), *options, *arguments])


def _build_ssh_options(program: str, arguments: list[str]) -> list[str]:
    # A shared connection would give one command the access of another.
    options = ["-oControlMaster=no", "-oControlPath=none"]
    configuration = subprocess.run([program, "-G", *arguments], stdin=subprocess.DEVNULL, capture_output=True).stdout
    if not any(line.startswith((b"proxycommand ", b"proxyjump ")) for line in configuration.splitlines()):
        command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).resolve()), "connect"])
        options.append(f"-oProxyCommand={command.replace('%', '%%')} '%h' %p")
    return options


def relay_stdio(host: str, port: str) -> None:
    """Connect stdin and stdout to `host` and `port` through the proxy."""
    proxy_host, _, proxy_port = os.environ["EGRESS_PROXY"].rpartition(":")
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with socket.create_connection((proxy_host, int(proxy_port))) as connection, connection.makefile("rb") as response:
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: {SSH_USER_AGENT}\r\n\r\n"
        connection.sendall(request.encode())
        status_line = response.readline()
        while response.readline().strip():
            pass
        if status_line.split()[1:2] != [b"200"]:
            sys.exit(response.read().decode(errors="replace").strip() or "The egress proxy closed the connection.")
        threading.Thread(target=_send_stdin, args=(connection,), daemon=True).start()
        with suppress(OSError), open(1, "wb") as stdout:
            while chunk := response.read1(_CHUNK_BYTES):
                stdout.write(chunk)
                stdout.flush()


def _send_stdin(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, _CHUNK_BYTES):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    if sys.argv[1] == "connect":
        relay_stdio(*sys.argv[2:])
    else:
        run_client(sys.argv[1], sys.argv[2:])
