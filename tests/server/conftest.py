from contextlib import AsyncExitStack

import pytest

from support.api_server import run_api_server


@pytest.fixture
async def serve(harness):
    async with AsyncExitStack() as stack:
        yield lambda *steps, **options: stack.enter_async_context(run_api_server(harness, *steps, **options))
