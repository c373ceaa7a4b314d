"""Controls when FTS5 merges the segments of the full-text index."""

from talaria.store.database import Database

_MIN_MERGED_PAGES = 8
_CHARS_PER_MERGED_PAGE = 700  # a page holds about 6,000 characters of terms, and is merged once on each level


def run_index_command(db: Database, name: str, argument: int) -> int:
    """Run an FTS5 command, and return the number of rows that it changed."""
    previous_count = db.connection.total_changes()
    db.execute("INSERT INTO search_terms (search_terms, rank) VALUES (?, ?)", (name, argument))
    return db.connection.total_changes() - previous_count


def merge_after_write(db: Database, char_count: int) -> None:
    """Do the share of merging that is due for writing `char_count` characters of terms.

    This replaces FTS5's automerge, which saves that work up and then blocks one write for up to 0.2 s.
    """
    if db.fetch_value("SELECT v FROM search_terms_config WHERE k = 'automerge'") != 0:
        run_index_command(db, "automerge", 0)
    run_index_command(db, "merge", _MIN_MERGED_PAGES + char_count // _CHARS_PER_MERGED_PAGE)
