import pytest

from support.tenant_host import run_tenant_host


@pytest.fixture(autouse=True)
def disable_rejection_delay(monkeypatch):
    monkeypatch.setattr("talaria.server.tenancy.REJECTION_DELAY_SECONDS", 0)


@pytest.fixture
async def host(harness):
    async with run_tenant_host(harness) as host:
        yield host
