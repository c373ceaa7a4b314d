import asyncio
import time


async def wait_until(condition, timeout=30):
    """Poll the sync or async function `condition`, and return its first truthy result within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if asyncio.iscoroutine(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {timeout} s.")
        await asyncio.sleep(0.02)
