-- The messages that each group has handled, on whichever broker.
CREATE TABLE {schema}.inbox (
    destination text NOT NULL,
    group_name  text NOT NULL,
    -- The message's id in UTF-8, or its SHA-256 if it is longer than 255 bytes.
    id          bytea NOT NULL,
    expires_at  timestamptz NOT NULL,
    PRIMARY KEY (destination, group_name, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX inbox_expiry ON {schema}.inbox (expires_at);
