import logging

from talaria.runtime import logging_setup


def test_log_file_is_rotated_and_old_files_are_dropped(harness, monkeypatch):
    monkeypatch.setattr(logging_setup, "MAX_BYTES", 100)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logging_setup.configure_file_logging(harness.home, mask=str)
    for index in range(5):
        logging.getLogger("talaria").warning("%s record %d", "x" * 100, index)
    logging.getLogger("talaria").warning("latest")
    logging.root.handlers[0].close()
    last_words = {path.name: path.read_text().split()[-1] for path in harness.home.logs.iterdir()}
    assert last_words == {"talaria.log": "latest", "talaria.log.1": "4", "talaria.log.2": "3", "talaria.log.3": "2"}
