"""Tests the discovery of the package indexes."""

import zipfile

import pytest

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.approvals import ApprovalSettings
from talaria.config.sections.terminal import TerminalSettings
from talaria.policy.package_indexes import get_url_authorities, list_index_authorities
from talaria.sandbox.launcher import Launcher


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
async def launcher(tmp_path):
    search_path = f"{tmp_path}/project/bin:{tmp_path}/tools/bin"
    home = Home(tmp_path / "home", {"HOME": str(tmp_path / "user"), "PATH": search_path})
    launcher = Launcher(home, TerminalSettings(), Secrets(home))
    launcher.get_path_permissions(tmp_path / "project")
    yield launcher
    await launcher.close()


async def list_example_authorities(launcher):
    return {authority for authority in await list_index_authorities(launcher) if ".example" in authority}


async def test_indexes_come_from_the_users_configuration(launcher, tmp_path):
    files = {
        ".config/pip/pip.conf": "\ufeff[global]\r\nproxy = http://no.example\r\nextra-index-url =\r\n"
        "  https://me:p%40w@pip1.example/simple\r\n  http://pip2.example:3141/\r\n",
        ".pip/pip.conf": "not a configuration",
        ".config/uv/uv.toml": 'publish-url = "https://no.example"\n[[index]]\nurl = "https://uv.example/simple"',
        ".npmrc": "; registry=https://no.example\n@team:registry=https://npm.example/\nproxy=http://no.example",
        ".cargo/config.toml": '[source.mirror]\nregistry = "sparse+https://cargo.example/"',
        ".cargo/registry/index/a/config.json": '{"dl": "https://crates.example/{crate}", "api": "https://no.example"}',
        ".m2/settings.xml": "<!-- <mirror><url>https://no.example</url></mirror> -->"
        "<mirror><url> https://maven.example/a </url></mirror>",
    }
    for name, text in files.items():
        write_file(tmp_path / "user" / name, text)
    launcher.home.environ["GOPROXY"] = "https://go1.example,https://go2.example|direct"
    assert await list_example_authorities(launcher) == {
        "pip2.example:3141",
        *(f"{name}.example" for name in ("pip1", "uv", "npm", "cargo", "crates", "maven", "go1", "go2")),
    }


async def test_default_indexes_come_from_the_tools(launcher, tmp_path):
    outputs = {
        "npm": "https://npm.example/",
        "go": "https://go.example,direct\nsum.example",
        "conda": '{"channels": ["https://conda.example/a"], "help": "https://no.example"}',
        "mamba": "not JSON",
        "mvn": "",
    }
    for name, output in outputs.items():
        write_file(tmp_path / "tools/bin" / name, f"#!/bin/sh\necho '{output}'")
    (tmp_path / "tools/lib").mkdir()
    with zipfile.ZipFile(tmp_path / "tools/lib/maven-model-builder-3.jar", "w") as jar:
        jar.writestr(
            "org/apache/maven/model/pom-4.0.0.xml", "<repository><url>https://maven.example</url></repository>"
        )
    expected = {f"{name}.example" for name in ("npm", "go", "sum", "conda", "maven")}
    assert await list_example_authorities(launcher) == expected
    (tmp_path / "tools/bin/npm").unlink()
    assert await list_example_authorities(launcher) == expected  # cached


async def test_workspace_cannot_name_an_index(launcher, tmp_path):
    write_file(tmp_path / "project/bin/npm", "#!/bin/sh\necho https://no.example")
    write_file(tmp_path / "project/pip.conf", "[global]\nindex-url = https://no.example")
    launcher.home.environ["PIP_CONFIG_FILE"] = str(tmp_path / "project/pip.conf")
    assert await list_example_authorities(launcher) == set()


def test_extra_indexes_are_validated():
    settings = ApprovalSettings(package_indexes=("A.example", "https://b.example/simple", "localhost:3141"))
    assert get_url_authorities(settings.package_indexes) == {"a.example", "b.example", "localhost:3141"}
    with pytest.raises(ValueError, match="package_indexes"):
        ApprovalSettings(package_indexes=("*.example",))
