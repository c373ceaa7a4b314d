"""The `talaria sessions search` and `talaria sessions list` commands."""

import json


def import_conversations(harness, *flags, **texts):
    lines = (
        json.dumps(
            {
                "id": conversation_id,
                "started_at": "2026-05-08T20:00:00Z",
                "messages": [{"role": "user", "content": text}],
            }
        )
        for conversation_id, text in texts.items()
    )
    (harness.workspace / "in.jsonl").write_text("\n".join(lines))
    assert harness.run_cli(*flags, "sessions", "import", "in.jsonl").returncode == 0


def search_conversation_ids(harness, *args):
    return [hit["session_id"] for hit in json.loads(harness.run_cli("sessions", "search", "--json", *args).stdout)]


def test_profile_flag_after_the_query_is_not_a_search_term(harness):
    harness.run_cli("profile", "create", "work")
    import_conversations(harness, private="The invoice from work")
    import_conversations(harness, "-p", "work", office="The invoice")
    assert search_conversation_ids(harness, "invoice", "-p", "work") == ["office"]
    assert search_conversation_ids(harness, "--", "invoice", "-print") == ["private"]


def test_chinese_word_does_not_match_on_one_shared_character(harness):
    import_conversations(harness, report="请写一份报告", backup="每周五备份", cat="猫的名字是小白")
    assert search_conversation_ids(harness, "备份") == ["backup"]
    assert search_conversation_ids(harness, "猫") == search_conversation_ids(harness, "我的猫叫什么") == ["cat"]


def test_list_shows_times_in_the_configured_time_zone(harness):
    import_conversations(harness, late="Hello")
    harness.run_cli("config", "set", "timezone", "Asia/Shanghai")
    assert "2026-05-09 04:00" in harness.run_cli("sessions", "list", env={"TZ": "UTC"}).stdout
