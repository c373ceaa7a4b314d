"""Migrations from each format version of the store to the next.

`schema/` always describes the newest format. To change it, also add a migration here: SQL, or a function that takes the
database.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from talaria.store.database import Database

type Migration = str | Callable[[Database], None]

_WORD_VECTORS = """
CREATE TABLE search_words (id INTEGER PRIMARY KEY, vectors BLOB NOT NULL) STRICT;
CREATE TRIGGER search_vector_deleted AFTER DELETE ON search_vectors BEGIN
    DELETE FROM search_words WHERE id = old.id;
END;
"""

MIGRATIONS: tuple[Migration, ...] = (_WORD_VECTORS,)  # the first migrates format 1 to format 2
FORMAT = 1 + len(MIGRATIONS)
