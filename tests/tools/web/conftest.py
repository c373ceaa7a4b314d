import pytest

from support.web import ScriptedWebServer


@pytest.fixture
def site():
    with ScriptedWebServer() as server:
        yield server


@pytest.fixture
def other():
    with ScriptedWebServer() as server:
        yield server
