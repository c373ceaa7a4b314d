"""Durable writes reach the disk, and concurrent ones share a sync."""

import asyncio

import apsw
import pytest

from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore


@pytest.fixture
def syncs():
    """The flags of each sync that a database opened during the test makes."""
    calls = []

    class CountingFile(apsw.VFSFile):
        def xSync(self, flags):
            calls.append(flags)
            super().xSync(flags)

    class CountingFileSystem(apsw.VFS):
        def xOpen(self, name, flags):
            return CountingFile("unix", name, flags)

    file_system = CountingFileSystem("counting", "unix", makedefault=True)
    yield calls
    file_system.unregister()
    apsw.set_default_vfs("unix")


async def test_joined_durable_writes_share_one_sync(tmp_path, syncs):
    db = Database(tmp_path / "state.db")

    async def write_value(key):
        with db.transaction(), db.transaction(durable=True):
            KeyValueStore(db).set(key, 1)
        await db.wait_for_sync()
        return len(syncs)

    syncs.clear()
    assert await asyncio.gather(*map(write_value, "abc")) == [1, 1, 1]
    assert await write_value("d") == 2
    with db.transaction(durable=True), db.transaction(durable=True):
        KeyValueStore(db).set("e", 1)
    await db.wait_for_sync()
    assert len(syncs) == 3
    db.close()
