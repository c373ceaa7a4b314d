import sys

import pytest

from talaria.sandbox.child_process import ChildClient, ChildFailedError
from talaria.sandbox.launcher import LaunchSpec

CHILD_SOURCE = """
import os, time
from talaria.sandbox.parent_connection import ParentConnection

print("printed on import", end="")
parent = ParentConnection()
for request in parent.read_requests(str):
    print('{"request": "printed by a library"}')
    if request == "crash":
        os._exit(1)
    if request == "hang":
        time.sleep(60)
    parent.send_message({"request": request, "pid": os.getpid()})
    if request == "exit":
        break
"""


@pytest.fixture
async def client(harness):
    launch = LaunchSpec([sys.executable, "-c", CHILD_SOURCE], harness.workspace, trusted=True)
    client = ChildClient(harness.open_runtime().launcher, launch)
    yield client
    await client.stop()


async def test_one_child_starts_on_demand_and_its_prints_are_not_responses(client):
    assert not client.is_running
    first = await client.send_request("first", dict, 30)
    assert await client.send_request("second", dict, 30) == {"request": "second", "pid": first["pid"]}


async def test_timeout_stops_the_child(client):
    child = await client.ensure_started()
    with pytest.raises(TimeoutError):
        await client.send_request("hang", dict, 0.2)
    assert child.process.returncode is not None
    assert (await client.send_request("next", dict, 30))["request"] == "next"


async def test_restart_replaces_a_child_that_exited(client):
    first = await client.send_request("exit", dict, 30)
    assert (await client.send_request("next", dict, 30, restart=True))["pid"] != first["pid"]


async def test_repeated_crash_raises(client):
    with pytest.raises(ChildFailedError):
        await client.send_request("crash", dict, 30, restart=True)
