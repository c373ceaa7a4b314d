import pytest

from support import messengers
from support.gateway import GatewayHarness


@pytest.fixture
def messenger(request):
    """Yield a fake messenger: Telegram, unless the test is parametrized with another name."""
    fake = messengers.create_fake_messenger(getattr(request, "param", "telegram"))
    yield fake
    fake.close()
    assert fake.malformed_requests == []


@pytest.fixture
async def gateway(harness, messenger):
    gateway = GatewayHarness(harness, messenger)
    yield gateway
    await gateway.stop()
