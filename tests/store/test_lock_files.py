import os

from talaria.store.process_lock import ProcessLock
from talaria.util import locks
from talaria.util.locks import hold_lock_file


def test_lock_file_excludes_a_second_holder_and_is_deleted_by_the_first(tmp_path):
    path = tmp_path / "bot.lock"
    with hold_lock_file(path) as is_held:
        with hold_lock_file(path) as is_second_held:
            assert is_held and not is_second_held
        assert path.exists()
    assert not path.exists()


def test_lock_file_that_is_deleted_before_it_is_locked_is_created_again(tmp_path, monkeypatch):
    path = tmp_path / "bot.lock"

    def delete_and_lock(file):
        monkeypatch.undo()
        path.unlink()
        return locks.try_lock(file)

    monkeypatch.setattr(locks, "try_lock", delete_and_lock)
    with hold_lock_file(path) as is_held:
        assert is_held and locks.is_locked(path)


def test_old_lock_files_of_dead_processes_are_deleted(tmp_path):
    live_lock = ProcessLock(tmp_path)
    for name in (live_lock.name, "a" * 16, "gateway.lock"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (1e9, 1e9))
    (tmp_path / ("b" * 16)).touch()
    new_lock = ProcessLock(tmp_path)
    expected_names = {live_lock.name, new_lock.name, "b" * 16, "gateway.lock"}
    assert {path.name for path in tmp_path.iterdir()} == expected_names
    live_lock.close()
    new_lock.close()
