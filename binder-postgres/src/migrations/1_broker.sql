-- A group holds a copy of each message that is sent to its destination. One without a name is a private subscription.
CREATE TABLE {schema}.groups (
    id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    destination  text NOT NULL,
    name         text,
    max_priority smallint NOT NULL DEFAULT 0,
    UNIQUE (destination, name)
);

-- A row is inserted and deleted. Delivering it writes only to `members`. There is no foreign key, because checking one
-- would lock the group's row in every sender's transaction.
CREATE TABLE {schema}.messages (
    id           bigint GENERATED ALWAYS AS IDENTITY,
    -- In a retry, a dead letter or a replay, the id of the row that was first delivered.
    first_id     bigint,
    due_at       timestamptz,
    group_id     integer NOT NULL,
    -- From 0 up, its priority in this group. Until `due_at`, -1 for a delayed message and -2 for a retry.
    lane         smallint NOT NULL,
    priority     smallint,
    -- Deliveries that ended with the death of their consumer.
    deaths       integer NOT NULL DEFAULT 0,
    key          bytea,
    content_type text,
    -- Not jsonb, which holds no NUL and changes the form of numbers.
    headers      json,
    header_types json,
    -- Null in a tombstone.
    payload      bytea,
    PRIMARY KEY (group_id, lane, id)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0,
    toast.autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_cost_delay = 0,
    -- Truncating locks out senders and consumers.
    vacuum_truncate = false
);
-- Uncompressed, so that `_size` can measure them without reading them.
ALTER TABLE {schema}.messages ALTER headers SET STORAGE EXTERNAL, ALTER header_types SET STORAGE EXTERNAL;
CREATE INDEX messages_due ON {schema}.messages (group_id, due_at) WHERE due_at IS NOT NULL;

-- Where a group's scans start, so that they do not wade through deleted rows.
--
-- An id is taken before its transaction commits, so a row can appear behind later ones. A floor therefore rises no
-- higher than `final_id`, up to which every sender's transaction is known to have ended.
CREATE TABLE {schema}.cursors (
    group_id    integer PRIMARY KEY REFERENCES {schema}.groups ON DELETE CASCADE,
    -- The highest `max_priority` that the group has had.
    top_lane    smallint NOT NULL DEFAULT 0,
    -- For each lane, the id below which every message is held or gone.
    floors      bigint[] NOT NULL DEFAULT '{}',
    seen_id     bigint NOT NULL DEFAULT 0,
    final_id    bigint NOT NULL DEFAULT 0,
    -- This id becomes `final_id` when all senders' transactions older than `pending_xid` have ended.
    pending_id  bigint NOT NULL DEFAULT 0,
    pending_xid xid8
) WITH (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

-- An attached consumer, and the messages that it has leased.
CREATE TABLE {schema}.members (
    id         bigint PRIMARY KEY,
    group_id   integer NOT NULL REFERENCES {schema}.groups ON DELETE CASCADE,
    priority   integer NOT NULL,
    -- How many more messages it would take. Null once its intake has stopped, and while its claim is stalled.
    room       integer,
    held       bigint[] NOT NULL DEFAULT '{}',
    -- The hashes of their keys, under `key-order: group`.
    held_keys  integer[] NOT NULL DEFAULT '{}',
    claimed_at timestamptz NOT NULL DEFAULT now(),
    lease      interval NOT NULL,
    renewed_at timestamptz NOT NULL DEFAULT now(),
    -- The backend that renews the lease. Null behind a pooler, where a backend's end says nothing about its client.
    pid        integer,
    -- The run of the server in which `pid` has a meaning.
    server_run timestamptz NOT NULL DEFAULT pg_postmaster_start_time()
) WITH (
    fillfactor = 20, autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    toast.autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);
ALTER TABLE {schema}.members ALTER held SET STORAGE EXTERNAL, ALTER held_keys SET STORAGE EXTERNAL;
CREATE INDEX members_of_group ON {schema}.members (group_id);

CREATE FUNCTION {schema}.send(
    destination text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL, id text DEFAULT NULL,
    content_type text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
DECLARE
    message_id text := coalesce(id, headers ->> 'multibinder-id', gen_random_uuid()::text);
    all_headers text := coalesce(headers, '{}') || jsonb_build_object('multibinder-id', message_id);
BEGIN
    IF jsonb_typeof(headers) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'headers must be a JSON object';
    ELSIF octet_length(message_id) NOT BETWEEN 1 AND 255 OR message_id ~ '[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an id must be 1 to 255 bytes, without control characters';
    ELSIF payload IS NULL AND key IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'a null payload is a tombstone, which needs a key';
    ELSIF coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0) + octet_length(all_headers) > 64 << 20 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'a message may have 64 MiB at most';
    END IF;
    -- The transaction must have its id before the message has one: see `cursors`.
    PERFORM pg_current_xact_id();
    INSERT INTO messages (group_id, lane, key, content_type, headers, payload)
    SELECT g.id, 0, convert_to(send.key, 'UTF8'), send.content_type, all_headers::json, send.payload
    FROM groups g WHERE g.destination = send.destination;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('no group would hold a message to the destination %L', destination),
            HINT = 'Start one of its consumers, or run `multibinder provision`.';
    END IF;
    RETURN message_id;
END $$;

CREATE FUNCTION {schema}.send(
    destination text, payload text, key text DEFAULT NULL, headers jsonb DEFAULT NULL, id text DEFAULT NULL,
    content_type text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
BEGIN
    RETURN send(destination, convert_to(payload, 'UTF8'), key, headers, id, content_type);
END $$;

CREATE FUNCTION {schema}.send(
    destination text, payload json, key text DEFAULT NULL, headers jsonb DEFAULT NULL, id text DEFAULT NULL,
    content_type text DEFAULT 'application/json'
) RETURNS text LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
BEGIN
    RETURN send(destination, payload::text, key, headers, id, content_type);
END $$;

CREATE FUNCTION {schema}.send(
    destination text, payload jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL, id text DEFAULT NULL,
    content_type text DEFAULT 'application/json'
) RETURNS text LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
BEGIN
    RETURN send(destination, payload::text, key, headers, id, content_type);
END $$;

-- The functions below are the binder's own. A queue's size changes faster than its statistics, so they pin their plans
-- to the indexes.

-- A message's bytes. The planner inlines it.
CREATE FUNCTION {schema}._size(payload bytea, key bytea, content_type text, headers json, header_types json)
RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT coalesce(octet_length(payload), 0) + coalesce(octet_length(key), 0) + coalesce(octet_length(content_type), 0)
        + coalesce(pg_column_size(headers), 0) + coalesce(pg_column_size(header_types), 0)
$$;

-- Held to the end of the transaction, by whatever changes who holds a group's messages. Senders never take it.
CREATE FUNCTION {schema}._lock_group(the_group integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('groups'::regclass::oid::integer, the_group);
END $$;

CREATE FUNCTION {schema}._provision(the_destination text, the_name text, the_max_priority smallint) RETURNS integer
LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
DECLARE
    the_group integer;
    present smallint;
BEGIN
    LOOP
        SELECT id, max_priority INTO the_group, present FROM groups
        WHERE destination = the_destination AND name = the_name;
        EXIT WHEN FOUND;
        INSERT INTO groups (destination, name) VALUES (the_destination, the_name)
        ON CONFLICT DO NOTHING RETURNING id, max_priority INTO the_group, present;
        IF FOUND THEN
            INSERT INTO cursors (group_id) VALUES (the_group);
            EXIT;
        END IF;
    END LOOP;
    IF the_max_priority <> present THEN
        PERFORM _lock_group(the_group);
        UPDATE groups SET max_priority = the_max_priority WHERE id = the_group;
        UPDATE cursors SET top_lane = greatest(top_lane, the_max_priority) WHERE group_id = the_group;
    END IF;
    RETURN the_group;
END $$;

CREATE FUNCTION {schema}._join(
    the_member bigint, the_destination text, the_name text, the_max_priority smallint, the_priority integer,
    the_room integer, the_lease interval, the_pid integer
) RETURNS integer LANGUAGE plpgsql SET search_path = {schema}, pg_temp AS $$
DECLARE
    the_group integer := _provision(the_destination, the_name, the_max_priority);
BEGIN
    PERFORM _lock_group(the_group);
    INSERT INTO members (id, group_id, priority, room, lease, renewed_at, pid)
    VALUES (the_member, the_group, the_priority, the_room, the_lease, clock_timestamp(), the_pid);
    -- After a restore, ids of messages and of transactions may have started afresh.
    UPDATE cursors SET floors = '{}', seen_id = 0, final_id = 0, pending_id = 0, pending_xid = NULL
    WHERE group_id = the_group;
    RETURN the_group;
END $$;

-- Frees what a member holds, and ends a private subscription. Given the time of the renewal that was seen last, in
-- microseconds since 1970, it spares a member that has renewed since.
CREATE FUNCTION {schema}._leave(the_member bigint, has_died boolean, seen_renewal bigint DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    the_group integer := (SELECT group_id FROM members WHERE id = the_member);
    freed bigint[];
    top smallint;
BEGIN
    PERFORM _lock_group(the_group);
    DELETE FROM members
    WHERE id = the_member AND (seen_renewal IS NULL OR extract(epoch FROM renewed_at) * 1000000 = seen_renewal)
    RETURNING held INTO freed;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM groups WHERE id = the_group AND name IS NULL;
    IF FOUND THEN
        -- `_sweep` deletes the rest.
        DELETE FROM messages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM messages WHERE group_id = the_group LIMIT 10000 FOR UPDATE SKIP LOCKED
        ));
        RETURN;
    END IF;
    UPDATE cursors SET floors = '{}' WHERE group_id = the_group RETURNING top_lane INTO top;
    IF has_died THEN
        UPDATE messages SET deaths = deaths + 1
        WHERE group_id = the_group AND lane = ANY (ARRAY(SELECT generate_series(0, top)::smallint)) AND id = ANY (freed);
    END IF;
END $$;

-- Whether a transaction older than this one has written to `messages` and is still open. It costs more than a look at
-- the snapshot, but lets cursors move on beside a long transaction that sends nothing.
CREATE FUNCTION {schema}._has_older_sender(than xid8) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
DECLARE
    older xid[] := ARRAY(SELECT x::xid FROM pg_snapshot_xip(pg_current_snapshot()) x WHERE x < than);
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_locks GROUP BY virtualtransaction
        HAVING bool_or(transactionid = ANY (older))
            AND bool_or(relation = 'messages'::regclass AND mode = 'RowExclusiveLock')
    );
END $$;

-- Records what a member holds, and leases it up to `the_room` more. It gives no row if the member is no more.
--
-- The payloads are read afterwards, so that a client that stops reading cannot keep the group locked.
CREATE FUNCTION {schema}._claim(
    the_member bigint, the_group integer, holding bigint[], holding_keys integer[], has_returned boolean,
    the_room integer, keeps_key_order boolean
) RETURNS TABLE (ids bigint[], lanes smallint[], key_hashes integer[])
LANGUAGE plpgsql SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    most_messages CONSTANT integer := 2048;
    most_bytes CONSTANT integer := 16 << 20;
    -- How far a member looks past messages whose keys are another's.
    look_ahead CONSTANT integer := 16384;
    me members;
    was cursors;
    place cursors;
    wanted integer := least(coalesce(the_room, 0), most_messages);
    bytes_left bigint := most_bytes;
    reserved bigint;
    taken bigint[];
    foreign_keys integer[];
    owners bigint[];
    head bigint;
    batch record;
BEGIN
    -- A claim that a crash undoes loses nothing, and the group need not wait for a disk.
    PERFORM set_config('synchronous_commit', 'off', true), _lock_group(the_group);
    SELECT * INTO me FROM members WHERE id = the_member;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO STRICT was FROM cursors WHERE group_id = the_group;
    place := was;
    ids := '{}';
    lanes := '{}';
    key_hashes := '{}';

    IF has_returned THEN
        place.floors := '{}';
    END IF;
    IF place.pending_xid < pg_snapshot_xmin(pg_current_snapshot())
        OR place.seen_id - place.final_id > 10000 AND NOT _has_older_sender(place.pending_xid)
    THEN
        place.final_id := place.pending_id;
        place.pending_xid := NULL;
    END IF;
    taken := holding || ARRAY(SELECT unnest(held) FROM members WHERE group_id = the_group AND id <> the_member);

    IF keeps_key_order THEN
        foreign_keys := ARRAY(SELECT unnest(held_keys) FROM members WHERE group_id = the_group AND id <> the_member);
        -- Keys are dealt among the members of the highest priority, leaving out any that is full and stands still.
        owners := ARRAY(
            SELECT id FROM (
                SELECT id, rank() OVER (ORDER BY priority DESC) FROM members
                WHERE group_id = the_group AND (
                    id = the_member OR room > 0 OR room = 0 AND claimed_at > clock_timestamp() - interval '250 ms'
                )
            ) ranked WHERE rank = 1 ORDER BY id
        );
        IF the_member <> ALL (owners) THEN
            wanted := 0;
        END IF;
    ELSIF wanted > 0 THEN
        -- Members of a higher priority have first call on as many messages as they have room for.
        SELECT sum(room) INTO reserved FROM members WHERE group_id = the_group AND priority > me.priority;
        IF reserved > 0 THEN
            SELECT count(*) - reserved INTO wanted FROM (
                SELECT FROM generate_series(0, place.top_lane) l, LATERAL (
                    SELECT FROM messages m
                    WHERE m.group_id = the_group AND m.lane = l AND m.id >= coalesce(place.floors[l], 0)
                        AND m.id NOT IN (SELECT unnest(taken))
                    LIMIT reserved + wanted
                ) of_lane LIMIT reserved + wanted
            ) free;
        END IF;
    END IF;

    FOR l IN REVERSE place.top_lane..0 LOOP
        place.floors[l] := coalesce(place.floors[l], 0);
        place.seen_id := greatest(place.seen_id, (
            SELECT m.id FROM messages m WHERE m.group_id = the_group AND m.lane = l AND m.id > place.seen_id
            ORDER BY m.id DESC LIMIT 1
        ));
        head := (
            SELECT m.id FROM messages m
            WHERE m.group_id = the_group AND m.lane = l AND m.id >= place.floors[l]
                AND m.id NOT IN (SELECT id FROM unnest(taken) id WHERE id >= place.floors[l])
            ORDER BY m.id LIMIT 1
        );
        place.floors[l] := least(head, place.final_id + 1);
        CONTINUE WHEN head IS NULL OR wanted <= 0 OR bytes_left <= 0;

        -- From the floor and not the head, since this statement may see an earlier row that the last one did not.
        SELECT array_agg(id ORDER BY id) AS ids, array_agg(key_hash ORDER BY id) AS key_hashes, sum(size) AS size
        INTO batch FROM (
            SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS size_before FROM (
                SELECT m.id, _size(m.payload, m.key, m.content_type, m.headers, m.header_types) AS size,
                    CASE WHEN keeps_key_order THEN hashtext(encode(m.key, 'hex')) & 2147483647 END AS key_hash
                FROM messages m
                WHERE m.group_id = the_group AND m.lane = l AND m.id >= place.floors[l]
                    AND m.id NOT IN (SELECT id FROM unnest(taken) id WHERE id >= place.floors[l])
                ORDER BY m.id LIMIT look_ahead
            ) free
            WHERE key_hash IS NULL
                OR owners[key_hash % cardinality(owners) + 1] = the_member
                    AND key_hash NOT IN (SELECT unnest(foreign_keys))
            ORDER BY id LIMIT wanted
        ) mine WHERE size_before < bytes_left;
        CONTINUE WHEN batch.ids IS NULL;
        ids := ids || batch.ids;
        lanes := lanes || array_fill(l::smallint, ARRAY[cardinality(batch.ids)]);
        key_hashes := key_hashes || batch.key_hashes;
        wanted := wanted - cardinality(batch.ids);
        bytes_left := bytes_left - batch.size;
    END LOOP;

    IF place.pending_xid IS NULL AND place.seen_id > place.final_id THEN
        -- Nothing has been written yet, so this id is newer than that of any transaction with a message up to `seen_id`.
        place.pending_xid := pg_current_xact_id();
        place.pending_id := place.seen_id;
    END IF;
    IF place IS DISTINCT FROM was THEN
        UPDATE cursors SET floors = place.floors, seen_id = place.seen_id, final_id = place.final_id,
            pending_id = place.pending_id, pending_xid = place.pending_xid
        WHERE group_id = the_group;
    END IF;
    holding := holding || ids;
    the_room := the_room - cardinality(ids);
    IF (holding, the_room) IS DISTINCT FROM (me.held, me.room) THEN
        -- It renews too, since a renewal skips the row while this has it locked.
        UPDATE members SET held = holding, room = the_room, claimed_at = clock_timestamp(), renewed_at = clock_timestamp(),
            held_keys = ARRAY(SELECT DISTINCT h FROM unnest(holding_keys || key_hashes) h WHERE h IS NOT NULL)
        WHERE id = the_member;
    END IF;
    RETURN NEXT;
END $$;

CREATE FUNCTION {schema}._read(the_group integer, lanes smallint[], ids bigint[]) RETURNS SETOF {schema}.messages
LANGUAGE plpgsql STABLE SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM messages WHERE group_id = the_group AND lane = ANY (lanes) AND id = ANY (ids);
END $$;

CREATE FUNCTION {schema}._delete(the_group integer, lanes smallint[], ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    DELETE FROM messages WHERE group_id = the_group AND lane = ANY (lanes) AND id = ANY (ids);
END $$;

-- Those of these groups that have a message which nobody holds.
CREATE FUNCTION {schema}._with_work(the_groups integer[]) RETURNS SETOF integer
LANGUAGE plpgsql STABLE SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT c.group_id FROM cursors c WHERE c.group_id = ANY (the_groups) AND EXISTS (
        SELECT FROM generate_series(0, c.top_lane) l, LATERAL (
            SELECT FROM messages m
            WHERE m.group_id = c.group_id AND m.lane = l AND m.id >= coalesce(c.floors[l], 0)
                AND (m.group_id, m.id) NOT IN (
                    SELECT group_id, unnest(held) FROM members WHERE group_id = ANY (the_groups)
                )
            ORDER BY m.id LIMIT 1
        ) free OFFSET 0
    );
END $$;

-- Moves some of the messages that are due to the end of their lanes, and says how many.
CREATE FUNCTION {schema}._promote(the_groups integer[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    most_bytes CONSTANT integer := 16 << 20;
    g groups;
    moved bigint;
    total bigint := 0;
BEGIN
    FOR g IN SELECT * FROM groups WHERE id = ANY (the_groups) AND (
        SELECT m.due_at FROM messages m WHERE m.group_id = groups.id AND m.due_at <= now() ORDER BY m.due_at LIMIT 1
    ) IS NOT NULL LOOP
        -- One mover at a time keeps the order.
        CONTINUE WHEN NOT pg_try_advisory_xact_lock('messages'::regclass::oid::integer, g.id);
        PERFORM pg_current_xact_id();
        WITH due AS (
            DELETE FROM messages WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, sum(size) OVER (ORDER BY due_at, id ROWS UNBOUNDED PRECEDING) - size AS size_before
                    FROM (
                        SELECT ctid, due_at, id, _size(payload, key, content_type, headers, header_types) AS size
                        FROM messages WHERE group_id = g.id AND due_at <= now() ORDER BY due_at LIMIT 1000
                    ) earliest
                ) measured WHERE size_before < most_bytes
            )) RETURNING *
        )
        INSERT INTO messages (group_id, lane, first_id, priority, key, content_type, headers, header_types, payload)
        SELECT g.id, least(coalesce(priority, 0), g.max_priority), first_id, priority, key, content_type, headers,
            header_types, payload
        FROM due ORDER BY due_at, id;
        GET DIAGNOSTICS moved = ROW_COUNT;
        total := total + moved;
    END LOOP;
    RETURN total;
END $$;

-- Deletes some of the messages whose group is gone, and says how many.
CREATE FUNCTION {schema}._sweep() RETURNS bigint
LANGUAGE plpgsql SET search_path = {schema}, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    the_group integer := 0;
    swept bigint := 0;
BEGIN
    WHILE swept = 0 LOOP
        SELECT group_id INTO the_group FROM messages WHERE group_id > the_group ORDER BY group_id LIMIT 1;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN EXISTS (SELECT FROM groups WHERE id = the_group);
        DELETE FROM messages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM messages WHERE group_id = the_group LIMIT 10000 FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS swept = ROW_COUNT;
    END LOOP;
    RETURN swept;
END $$;
