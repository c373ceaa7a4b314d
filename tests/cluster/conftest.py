import shutil

import pytest

pytest.importorskip("temporalio", reason="the extra `cluster` is not installed")


@pytest.fixture
def cluster(tmp_path):
    from support.cluster import start_cluster

    if not shutil.which("temporal"):
        pytest.skip("the `temporal` command is missing; conda-forge has it as temporalio-cli")
    with start_cluster(tmp_path, lease=6) as local_cluster:
        yield local_cluster
