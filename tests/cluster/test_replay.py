"""Workflows that a released version started can be continued by this one.

The fixture holds the histories of a cluster on commit 536f41f, after one move and with two requests queued.
"""

import base64
import gzip
import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from talaria.cluster.encryption import ClusterKey
from talaria.cluster.workflows import ShardWorkflow, TenantLookupWorkflow, TenantMoveWorkflow, TenantWorkflow

FIXTURE = Path(__file__).parents[1] / "fixtures" / "temporal-histories-format-2.json.gz"
HISTORIES = json.loads(gzip.decompress(FIXTURE.read_bytes()))
KEY = ClusterKey(base64.b64encode(bytes(range(32))).decode())


@pytest.mark.parametrize("name", HISTORIES)
async def test_released_history_replays(name):
    replayer = Replayer(
        workflows=[TenantWorkflow, TenantLookupWorkflow, ShardWorkflow, TenantMoveWorkflow],
        data_converter=KEY.converter,
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    history = WorkflowHistory.from_json(name.split()[0], HISTORIES[name])
    result = await replayer.replay_workflow(history, raise_on_replay_failure=False)
    assert result.replay_failure is None
