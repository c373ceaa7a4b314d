import shutil
import ssl
import subprocess

import httpx2
import pytest

from support.provider import FakeProvider, JsonDocument
from talaria.core.errors import UsageError
from talaria.util import http_client
from talaria.util.http_transport import select_proxy


@pytest.mark.parametrize(
    ("url", "environ", "proxy"),
    [
        ("https://a.test", {"HTTPS_PROXY": "p:1", "HTTP_PROXY": "q:1"}, "http://p:1"),
        ("http://a.test", {"HTTPS_PROXY": "p:1"}, None),
        ("https://a.test", {"all_proxy": "socks://p:1"}, "socks5://p:1"),
        ("https://a.b.test", {"https_proxy": "p", "NO_PROXY": "x.test, .B.test"}, None),
        ("https://ab.test", {"https_proxy": "p", "no_proxy": "b.test,ab.test:8443"}, "http://p"),
        ("http://192.0.2.7:81", {"http_proxy": "p", "no_proxy": "192.0.2.0/24"}, None),
        *((f"http://{host}:81", {"ALL_PROXY": "p"}, None) for host in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_proxy_is_selected_from_environment(url, environ, proxy):
    assert select_proxy(httpx2.URL(url), environ) == proxy


async def test_requests_go_through_the_proxy():
    with FakeProvider() as proxy:
        proxy.routes["http://model.invalid/x"] = JsonDocument("proxied")
        async with http_client.create_client({"http_proxy": f"127.0.0.1:{proxy.server_port}"}) as client:
            assert (await client.get("http://model.invalid/x")).json() == "proxied"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
async def test_ca_file_is_trusted_only_by_its_client(tmp_path):
    openssl_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca -subj /CN=test"
    )
    subprocess.run(
        [*openssl_command.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca", tmp_path / "key")

    class TlsProvider(FakeProvider):
        def server_activate(self):
            self.socket = context.wrap_socket(self.socket, server_side=True)
            super().server_activate()

    with TlsProvider() as server:
        url = server.base_url.replace("http", "https") + "/models"
        async with (
            http_client.create_client({}, ca_file=str(tmp_path / "ca")) as trusting_client,
            http_client.create_client({}) as default_client,
        ):
            assert (await trusting_client.get(url)).is_success
            with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                await default_client.get(url)
        with pytest.raises(UsageError, match="Cannot load certificates"):
            await http_client.create_client({}, ca_file=str(tmp_path / "absent")).get(url)
