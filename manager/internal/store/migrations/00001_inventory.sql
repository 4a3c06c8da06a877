-- One text for SQLite and PostgreSQL. Times are Unix milliseconds.

-- +goose Up
CREATE TABLE hosts (
  id          TEXT PRIMARY KEY,
  doc         TEXT NOT NULL,   -- store.Host as JSON; every other column derives from it
  terms       TEXT NOT NULL,
  revision    BIGINT NOT NULL, -- when its key, state or orders last changed
  replica     TEXT NOT NULL,
  warn_at     BIGINT NOT NULL, -- when its certificate is near expiry; 0 once said
  quiet_since BIGINT NOT NULL, -- when it went offline; 0 once said
  mac         TEXT NOT NULL,   -- empty unless it is active and the address is well formed
  want_image  TEXT NOT NULL
);
CREATE INDEX hosts_revision ON hosts (revision);
CREATE INDEX hosts_replica ON hosts (replica);
CREATE INDEX hosts_warn_at ON hosts (warn_at);
CREATE INDEX hosts_quiet_since ON hosts (quiet_since);
CREATE INDEX hosts_mac ON hosts (mac);

CREATE TABLE invitations (id TEXT PRIMARY KEY, doc TEXT NOT NULL, terms TEXT NOT NULL, open_until BIGINT NOT NULL);
CREATE INDEX invitations_open_until ON invitations (open_until);

-- The search index of hosts and invitations. An entry is term, name and ID.
-- Bytes sort alike in both databases.
CREATE TABLE entries (entry BYTEA PRIMARY KEY, owner TEXT NOT NULL);

CREATE TABLE counters (kind TEXT NOT NULL, name TEXT NOT NULL, n BIGINT NOT NULL, PRIMARY KEY (kind, name));

CREATE TABLE samples (
  host_id TEXT NOT NULL, slot BIGINT NOT NULL, at BIGINT NOT NULL,
  cpu DOUBLE PRECISION NOT NULL, memory DOUBLE PRECISION NOT NULL,
  rx DOUBLE PRECISION NOT NULL, tx DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (host_id, slot)
);

CREATE TABLE feed (seq BIGINT PRIMARY KEY, host_id TEXT NOT NULL, line BYTEA NOT NULL);
CREATE INDEX feed_host ON feed (host_id, seq);

CREATE TABLE events (id BIGINT PRIMARY KEY, type TEXT NOT NULL, actor TEXT NOT NULL, host_id TEXT NOT NULL, doc TEXT NOT NULL);
CREATE INDEX events_type ON events (type, id);
CREATE INDEX events_actor ON events (actor, id);
CREATE INDEX events_host ON events (host_id, id);

CREATE TABLE alerts (id BIGINT PRIMARY KEY, kind TEXT NOT NULL, host_id TEXT NOT NULL, doc TEXT NOT NULL, UNIQUE (host_id, kind));

CREATE TABLE rollouts (id BIGINT PRIMARY KEY, doc TEXT NOT NULL);
CREATE TABLE rollout_hosts (
  rollout_id BIGINT NOT NULL, host_id TEXT NOT NULL, state TEXT NOT NULL, doc TEXT NOT NULL,
  PRIMARY KEY (rollout_id, host_id)
);
CREATE INDEX rollout_hosts_state ON rollout_hosts (rollout_id, state, host_id);
CREATE INDEX rollout_hosts_host ON rollout_hosts (host_id);

-- map_version is the image map that a replica has written, or -1 if it writes none.
CREATE TABLE replicas (id TEXT PRIMARY KEY, seen_at BIGINT NOT NULL, map_version BIGINT NOT NULL);
