"""Writes a Hermes home."""

import json
import sqlite3
from contextlib import closing

START_TIME = 1_800_000_000.0


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory


def insert_row(db, table, row):
    """Insert `row`, adding missing columns, so that a test has only the columns of the Hermes version it targets."""
    for name in row.keys() - {column[1] for column in db.execute(f"PRAGMA table_info({table})")}:
        db.execute(f"ALTER TABLE {table} ADD COLUMN {name}")
    db.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", list(row.values()))


def connect_database(directory):
    directory.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(directory / "state.db")
    db.executescript(
        "CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, source, started_at);"
        "CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, session_id, role, content, timestamp);"
        "CREATE INDEX IF NOT EXISTS by_session ON messages (session_id, timestamp)"
    )
    return db


def add_session(directory, id, messages, **fields):
    with closing(connect_database(directory)) as db, db:
        insert_row(db, "sessions", {"id": id, "source": "cli", "started_at": START_TIME} | fields)
        for message in messages:
            insert_row(db, "messages", {"session_id": id, "timestamp": START_TIME} | message)


def build_message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def build_exchange(question, answer, **fields):
    return [build_message("user", question, **fields), build_message("assistant", answer, **fields)]


def build_tool_use(name, result, id="c1"):
    calls = json.dumps([{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}])
    return [
        build_message("assistant", None, tool_calls=calls),
        build_message("tool", result, tool_call_id=id, tool_name=name),
    ]


def build_skill_text(name):
    return f"---\nname: {name}\ndescription: Does {name}.\n---\nSteps of {name}.\n"
