import pytest

from support.fake_services import FakeSite
from support.web import ScriptedWebServer
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.detection import is_sandboxed


@pytest.fixture(autouse=True)
def _sandboxed():
    if not is_sandboxed(TerminalSettings()):
        pytest.skip("this machine has no sandbox, so every command would ask")


@pytest.fixture
def site():
    with FakeSite() as site:
        yield site


@pytest.fixture
def listener():
    with FakeSite() as site:
        yield site


@pytest.fixture
def engine():
    with ScriptedWebServer() as server:
        yield server
