"""Builds the environment variables that direct programs to the egress proxy."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

# Nothing listens here. The socket broker redirects a connection to this endpoint to its own command's proxy.
BROKERED_ENDPOINT = ("127.31.28.1", 3128)
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_SSH_WRAPPER_DIRECTORY = str(Path(__file__).with_name("bin"))
# Maven 3.9 and 4 ignore the JVM's proxy properties without these.
_MAVEN_OPTIONS = "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true"


def build_proxy_variables(
    endpoint: tuple[str, int], env: Mapping[str, str], *, proxies_loopback: bool
) -> dict[str, str]:
    """Return the variables to add to `env` for the proxy at `endpoint`.

    Without `proxies_loopback`, programs connect to local servers directly, so those behave as without a sandbox.
    """
    host, port = endpoint
    java_options = [f"-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    if proxies_loopback:
        java_options.append("-Dhttp.nonProxyHosts=")

    def append_options(name: str, *options: str) -> dict[str, str]:
        return {name: " ".join((env.get(name, ""), *options)).lstrip()}

    return {
        **dict.fromkeys(PROXY_VARIABLES, f"http://{host}:{port}"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "" if proxies_loopback else "localhost,127.0.0.1,::1,0.0.0.0"),
        **append_options("JAVA_TOOL_OPTIONS", *java_options),
        **append_options("MAVEN_OPTS", _MAVEN_OPTIONS),
        "NODE_USE_ENV_PROXY": "1",
        "PATH": f"{_SSH_WRAPPER_DIRECTORY}{os.pathsep}{env['PATH']}",
        "EGRESS_PROXY": f"{host}:{port}",
        "EGRESS_PYTHON": sys.executable,
    }
