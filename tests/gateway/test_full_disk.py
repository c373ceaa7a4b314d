"""An unwritable disk: the cause is reported, no message is lost, and work resumes."""

import errno
import os
import shutil
import subprocess
import sys

import apsw
import pytest

from support import messengers
from support.gateway import GatewayHarness, echo_last_message, get_user_texts
from support.polling import wait_until
from talaria.core.errors import DiskError
from talaria.memory.service import MemoryService
from talaria.store.errors import translate_sqlite_errors
from talaria.store.outbox import Outbox

CAUSES = [(errno.ENOSPC, "no space left"), (errno.EDQUOT, "quota"), (errno.EROFS, "read-only")]
LONG_TEXT = "long " * 800  # needs a new database page


@pytest.fixture
async def gateway(harness):
    messenger = messengers.create_fake_messenger("telegram")
    gateway = GatewayHarness(harness, messenger)
    yield gateway
    await gateway.stop()
    messenger.close()


def fill_database(db):
    """Leave SQLite no page to allocate, so that it reports a full disk."""
    db.execute("CREATE TABLE IF NOT EXISTS filler (content BLOB)")
    db.execute(f"PRAGMA max_page_count={db.fetch_value('PRAGMA page_count')}")
    with pytest.raises(apsw.FullError):
        while True:
            db.connection.execute("INSERT INTO filler VALUES (zeroblob(2000))")


def free_database(db):
    db.execute("PRAGMA max_page_count=1000000")


def build_failing_call(error_number):
    def raise_os_error(*arguments, **options):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


def get_alerts(gateway, chat):
    return [text for text in gateway.get_texts(chat) if "disk is full" in text]


async def test_unsaved_messages_get_one_alert_and_are_answered_after_recovery(gateway):
    await gateway.start()
    messenger = gateway.messenger
    fill_database(gateway.runtime.db)
    for user in (messenger.owner, messenger.owner, messenger.member, messenger.unknown_user):
        messenger.send_user_message(user, LONG_TEXT)
    await wait_until(lambda: get_alerts(gateway, messenger.owner) and get_alerts(gateway, messenger.member))
    await wait_until(lambda: gateway.pool.service_statuses["storage"].state == "failed")
    free_database(gateway.runtime.db)
    await gateway.wait_for_message(messenger.member, "long long")
    await wait_until(lambda: gateway.is_idle)
    word_counts = {" ".join(get_user_texts(request)).split().count("long") for request in gateway.model.requests}
    assert max(word_counts) == 2 * len(LONG_TEXT.split())

    (owner_alert,) = get_alerts(gateway, messenger.owner)
    (member_alert,) = get_alerts(gateway, messenger.member)
    assert str(gateway.harness.home.database) in owner_alert
    assert str(gateway.harness.home.path) not in member_alert
    assert gateway.get_texts(messenger.unknown_user) == []
    assert gateway.pool.service_statuses["storage"].state == "running"


async def test_a_turn_interrupted_by_a_full_disk_resumes_without_a_new_message(gateway):
    def fill_and_reply(request):
        fill_database(gateway.runtime.db)
        return LONG_TEXT

    await gateway.start(fill_and_reply, echo_last_message)
    member = gateway.messenger.member
    gateway.messenger.send_user_message(member, "Привет")
    await wait_until(lambda: get_alerts(gateway, member))
    free_database(gateway.runtime.db)
    await gateway.wait_for_message(member, "Re: ", timeout=20)
    assert len(gateway.get_texts(member)) == 2


async def test_a_reply_whose_delivery_could_not_be_recorded_is_not_sent_twice(gateway, monkeypatch):
    def fail_once(outbox, *arguments):
        monkeypatch.undo()
        fill_database(gateway.runtime.db)
        gateway.runtime.values.set("too large", LONG_TEXT)

    await gateway.start("The answer.")
    owner = gateway.messenger.owner
    monkeypatch.setattr(Outbox, "record_delivery", fail_once)
    gateway.messenger.send_user_message(owner, "Hello")
    await wait_until(lambda: get_alerts(gateway, owner))
    free_database(gateway.runtime.db)
    await wait_until(lambda: gateway.is_idle)
    assert gateway.get_texts(owner) == ["The answer.", *get_alerts(gateway, owner)]


@pytest.mark.parametrize(("error_number", "cause"), CAUSES)
async def test_a_failed_memory_write_names_the_file_and_the_cause(harness, monkeypatch, error_number, cause):
    fact_manager = MemoryService.of(harness.open_runtime()).get_fact_manager()
    monkeypatch.setattr(os, "fsync", build_failing_call(error_number))
    with pytest.raises(DiskError, match=f"MEMORY.md: .*{cause}"):
        fact_manager.add("Likes tea")
    assert fact_manager.list_facts() == []


@pytest.mark.parametrize(("error_number", "cause"), CAUSES)
def test_the_cause_of_a_generic_sqlite_error_comes_from_a_probe(tmp_path, monkeypatch, error_number, cause):
    monkeypatch.setattr("tempfile.TemporaryFile", build_failing_call(error_number))
    with pytest.raises(DiskError, match=f"state.db: .*{cause}"), translate_sqlite_errors(tmp_path / "state.db"):
        raise apsw.IOError("disk I/O error")


def test_status_reports_a_full_file_system(tmp_path):
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && TALARIA_HOME="$0" "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs permission to create a mount namespace")
    result = subprocess.run(
        [*mount, sys.executable, "-m", "talaria", "gateway", "status"], capture_output=True, text=True
    )
    assert f"Cannot write {tmp_path}: the disk is full" in result.stdout
