import pytest

WORKFLOW = "steps:\n  - {id: write, tool: write_file, with: {path: out.txt, content: x}}\n"


@pytest.mark.parametrize(("flags", "is_written"), [((), False), (("--allow", "write:."), True)])
def test_read_only_run_stays_read_only_unless_resume_grants_something(harness, flags, is_written):
    (harness.home.path / "workflows").mkdir()
    (harness.home.path / "workflows" / "writer.yaml").write_text(WORKFLOW)
    assert harness.run_cli("workflow", "run", "writer", "--read-only").returncode == 1
    run_id = harness.run_cli("workflow", "runs").stdout.splitlines()[1].split()[0]
    harness.run_cli("workflow", "resume", run_id, *flags)
    assert (harness.workspace / "out.txt").exists() == is_written
