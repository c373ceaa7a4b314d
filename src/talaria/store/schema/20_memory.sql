-- Facts outlive the conversation in which they were stated.
CREATE TABLE facts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    audience TEXT NOT NULL,
    target TEXT NOT NULL,            -- user or memory
    text TEXT NOT NULL,
    state TEXT NOT NULL,             -- loaded, stored, pending, superseded or forgotten
    at REAL NOT NULL,
    source TEXT NOT NULL,
    actor TEXT NOT NULL,
    untrusted TEXT NOT NULL,
    conversation TEXT REFERENCES conversations ON DELETE SET NULL,
    seq INTEGER NOT NULL,
    used_at REAL NOT NULL,
    shared TEXT NOT NULL DEFAULT ''  -- the outside provider that may hold a copy; with "?" first until it confirms
) STRICT;
CREATE INDEX facts_by_audience ON facts (audience, state);
CREATE INDEX facts_by_text ON facts (substr(text, 1, 40));
CREATE INDEX facts_by_conversation ON facts (conversation) WHERE conversation IS NOT NULL;

CREATE TABLE fact_changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    audience TEXT NOT NULL,
    at REAL NOT NULL,
    action TEXT NOT NULL,
    moves TEXT NOT NULL,             -- JSON: [fact, state before, state after], the subject first
    undone INTEGER NOT NULL DEFAULT 0
) STRICT;

-- Messages that are excluded from the search index because they state a forgotten fact.
CREATE TABLE hidden_messages (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    first INTEGER NOT NULL,
    last INTEGER,                    -- NULL: to the end of the turn, which is still running
    fact INTEGER NOT NULL
) STRICT;
CREATE INDEX hidden_messages_by_conversation ON hidden_messages (conversation);

-- The search index, all of which can be rebuilt. A row of search_shelves is a partition: one kind and one audience.
-- A passage's id starts with its document's id, which starts with its partition's id. Each partition is therefore
-- one range of ids, and a search of that range cannot match another audience.
CREATE TABLE search_shelves (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    audience TEXT NOT NULL,
    documents INTEGER NOT NULL DEFAULT 0,
    passages INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0,
    UNIQUE (kind, audience)
) STRICT;

-- A fact, a part of a file, or up to 12 hours of a conversation.
CREATE TABLE search_documents (
    id INTEGER PRIMARY KEY,
    conversation TEXT REFERENCES conversations ON DELETE CASCADE,
    name TEXT,                       -- a fact's id, or a file's path
    stamp TEXT NOT NULL,             -- a file's size and time; the first untrusted source that a conversation read
    at REAL NOT NULL
) STRICT;
CREATE INDEX search_documents_by_conversation ON search_documents (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX search_documents_by_name ON search_documents (name) WHERE name IS NOT NULL;
CREATE INDEX search_documents_by_time ON search_documents (at);

CREATE TABLE search_passages (
    id INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    at REAL NOT NULL,
    role TEXT NOT NULL,
    speaker TEXT NOT NULL,
    untrusted TEXT NOT NULL,
    terms TEXT NOT NULL,
    text TEXT,                       -- NULL for a message, whose text is in the log
    embedded INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX search_passages_unembedded ON search_passages (id) WHERE NOT embedded AND role != 'tool';

CREATE VIRTUAL TABLE search_terms USING fts5 (
    terms, content = search_passages, content_rowid = id, tokenize = ascii, detail = none, columnsize = 0
);
INSERT INTO search_terms (search_terms, rank) VALUES ('secure-delete', 1);

CREATE TABLE search_vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL) STRICT;

-- Word vectors, in a separate table so that a scan of search_vectors stays fast. word_vectors.py defines the layout.
CREATE TABLE search_words (id INTEGER PRIMARY KEY, vectors BLOB NOT NULL) STRICT;
CREATE TRIGGER search_vector_deleted AFTER DELETE ON search_vectors BEGIN
    DELETE FROM search_words WHERE id = old.id;
END;

CREATE TRIGGER search_document_deleted AFTER DELETE ON search_documents BEGIN
    DELETE FROM search_passages WHERE id BETWEEN old.id << 6 AND (old.id << 6) + 63;
    UPDATE search_shelves SET documents = documents - 1 WHERE id = old.id >> 32;
END;

CREATE TRIGGER search_passage_deleted AFTER DELETE ON search_passages BEGIN
    INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', old.id, old.terms);
    DELETE FROM search_vectors WHERE id = old.id;
    UPDATE search_shelves SET passages = passages - 1, size = size - length(old.terms) WHERE id = old.id >> 38;
END;
