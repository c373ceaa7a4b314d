"""Reads the status of each test message from a gateway's database, to explain why one has no answer."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

TICKET = re.compile(r"ticket\d+")
_PENDING_WORK_SQL = """SELECT (SELECT count(*) FROM arrivals WHERE body IS NOT NULL)
    + (SELECT count(*) FROM inbox WHERE body IS NOT NULL)
    + (SELECT count(*) FROM conversations WHERE phase != 'idle')
    + (SELECT count(*) FROM outbox WHERE state = 'pending')"""


def _query_rows(database, sql):
    with closing(sqlite3.connect(database)) as db:
        return db.execute(sql).fetchall()


def has_pending_work(database):
    return bool(_query_rows(database, _PENDING_WORK_SQL)[0][0])


class MessageStatuses:
    def __init__(self, database):
        self.by_ticket = {}
        self.unknown_outcome_tickets = set()
        self.incomplete_turns = Counter()
        outbox_rows = {
            key: state_and_error
            for key, *state_and_error in _query_rows(database, "SELECT key, state, error FROM outbox")
        }
        self.undelivered = Counter(error for state, error in outbox_rows.values() if state == "failed")
        for (body,) in _query_rows(database, "SELECT body FROM arrivals UNION ALL SELECT body FROM inbox"):
            self._set_status(TICKET.findall(str(body)), "still waits for its turn")
        tickets = []
        commands = {}
        sql = "SELECT conversation, seq, kind, body FROM events ORDER BY conversation, seq"
        for conversation, seq, kind, body in _query_rows(database, sql):
            event = json.loads(body)
            tickets = tickets if seq > 1 else []
            if kind == "input":
                tickets += TICKET.findall(event["text"])
                self._set_status(tickets, "its turn still runs")
            elif kind == "reply":
                commands = {call["id"]: TICKET.findall(call["arguments"]) for call in event.get("calls", ())}
            elif kind == "tool_finished" and event["text"].startswith("Outcome unknown"):
                self.unknown_outcome_tickets.update(commands[event["call"]])
            elif kind == "turn_ended":
                self._record_turn_end(tickets, event, *outbox_rows.get(f"ended:{conversation}:{seq}", ("missing", "")))
                tickets = []

    def _record_turn_end(self, tickets, event, outbox_state, error):
        turn_status = f"{event['status']}. {event.get('reason', '')}".strip()
        if event["status"] != "completed":
            self.incomplete_turns[turn_status] += 1
        self._set_status(tickets, f"Turn: {turn_status} Its message in the outbox: {outbox_state}. {error}".strip())

    def _set_status(self, tickets, status):
        self.by_ticket.update(dict.fromkeys(tickets, status))
