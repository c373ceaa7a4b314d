-- Chat Completions clients resend their full history with each request. Its digest identifies the conversation.
CREATE TABLE api_histories (
    digest TEXT NOT NULL,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,            -- where the log ended when the client had seen just this much
    untrusted TEXT NOT NULL,         -- other people's content that had been read by then
    PRIMARY KEY (digest, conversation)
) STRICT, WITHOUT ROWID;
CREATE INDEX api_histories_by_conversation ON api_histories (conversation);
