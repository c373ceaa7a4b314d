import asyncio
from functools import partial

from talaria.app.factory import create_runtime
from talaria.runtime import pool as pool_module
from talaria.runtime.feature import Feature
from talaria.runtime.pool import RuntimePool


class ThreadedRecoveryFeature(Feature):
    async def recover(self):
        await asyncio.to_thread(self.runtime.home.path.stat)


async def test_homes_without_work_are_closed_after_recovery(harness, monkeypatch):
    monkeypatch.setattr(pool_module, "_RECOVERY_TIMEOUT_SECONDS", 30)
    for name in ("first", "second"):
        (harness.home.path / "profiles" / name).mkdir(parents=True)
    pool = RuntimePool(harness.home, create_runtime=partial(create_runtime, features=[ThreadedRecoveryFeature]))
    await pool.recover_homes()
    open_keys = list(pool.open_runtimes)
    await pool.close()
    assert (pool.list_keys(), open_keys) == (["default", "first", "second"], ["default"])
