-- The console's tables. Times are Unix seconds. Links and sessions are stored as
-- hashes, so a copy of the database signs nobody in.

-- +goose Up
CREATE TABLE people (
    id       TEXT PRIMARY KEY, -- the WebAuthn user handle: random, never reused
    name     TEXT NOT NULL,
    folded   TEXT NOT NULL UNIQUE,
    added_by TEXT NOT NULL,
    added_at BIGINT NOT NULL
);

CREATE TABLE people_passkeys (
    id         TEXT PRIMARY KEY,
    person     TEXT NOT NULL,
    label      TEXT NOT NULL,
    credential TEXT NOT NULL,
    sign_count BIGINT NOT NULL,
    added_at   BIGINT NOT NULL,
    used_at    BIGINT NOT NULL
);

CREATE TABLE people_links (
    hash       TEXT PRIMARY KEY,
    person     TEXT NOT NULL, -- empty in the first admin's link
    made_by    TEXT NOT NULL, -- the passkey of the session that made it; empty from the command line
    expires_at BIGINT NOT NULL
);

CREATE TABLE people_sessions (
    hash       TEXT PRIMARY KEY,
    passkey    TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Challenges that a passkey has answered.
CREATE TABLE people_challenges (
    challenge  TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- Seals ceremonies, so that any replica can finish what another began.
CREATE TABLE people_secret (
    id     INTEGER PRIMARY KEY,
    secret TEXT NOT NULL
);

-- For the audit page's filters in combination. Without the second, SQLite would
-- walk the first to find one host's events.
CREATE INDEX events_actor_type ON events (actor, type, id);
CREATE INDEX events_host_actor_type ON events (host_id, actor, type, id);
