CREATE SEQUENCE work_ids;

CREATE TYPE status AS ENUM (
    'queued', 'pending', 'processing', 'retryable', 'completed', 'dead', 'discarded'
);

CREATE TABLE receipts (
    id bigint PRIMARY KEY,
    accepted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    version integer NOT NULL,
    message_id text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    consumer text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    key text COLLATE "C",
    fingerprint bytea NOT NULL,
    headers text,
    payload text,
    CONSTRAINT receipts_identity UNIQUE (message_id, source, consumer, tenant)
);

CREATE INDEX receipts_tenant ON receipts (tenant, id) WHERE tenant <> '';

CREATE TABLE quarantine (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    origin text NOT NULL,
    tenant text COLLATE "C",
    code text NOT NULL,
    error text NOT NULL,
    digest bytea NOT NULL UNIQUE,
    body bytea NOT NULL,
    envelope text,
    place bigint
);

CREATE TABLE events (
    id bigint PRIMARY KEY,
    occurred_at timestamptz NOT NULL,
    receipt_id bigint,
    version integer NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    key text COLLATE "C",
    correlation_id text NOT NULL,
    causation_id text,
    fingerprint bytea NOT NULL,
    headers text,
    payload text,
    CONSTRAINT events_identity UNIQUE (event_id, tenant)
);

-- The default compression takes longer than all the rest of storing a 10 kB payload.
DO $lz4$ BEGIN
    ALTER TABLE receipts ALTER payload SET COMPRESSION lz4;
    ALTER TABLE events ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $lz4$;

CREATE INDEX events_receipt ON events (receipt_id) WHERE receipt_id IS NOT NULL;

CREATE TABLE deliveries (
    id bigint PRIMARY KEY,
    event bigint NOT NULL,
    has_recipients boolean NOT NULL DEFAULT false,
    destination text COLLATE "C" NOT NULL
);

CREATE INDEX deliveries_event ON deliveries (event);

CREATE TABLE recipients (
    delivery bigint NOT NULL,
    recipient text COLLATE "C" NOT NULL,
    PRIMARY KEY (delivery, recipient)
);

CREATE TYPE new_work AS (id bigint, lane text, tenant text, key text, size integer, delay float8);

CREATE TABLE work (
    id bigint PRIMARY KEY,
    ready_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    due_at timestamptz,
    waiting_since timestamptz,
    status status NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    excused integer NOT NULL DEFAULT 0,
    size integer NOT NULL,
    claim uuid,
    alone boolean NOT NULL DEFAULT false,
    holds_key boolean NOT NULL DEFAULT false,
    lane text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    key text COLLATE "C",
    error_class text,
    error text
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);

CREATE INDEX work_ready ON work (lane, tenant, id)
    WHERE status IN ('pending', 'retryable') AND due_at IS NULL AND NOT alone;
CREATE INDEX work_ready_alone ON work (lane, tenant, id)
    WHERE status IN ('pending', 'retryable') AND due_at IS NULL AND alone;
CREATE INDEX work_scheduled ON work (lane, due_at)
    WHERE status IN ('pending', 'retryable') AND due_at IS NOT NULL;
CREATE INDEX work_queued ON work (lane, tenant, key, id) WHERE status = 'queued';
CREATE INDEX work_key_holders ON work (lane, tenant, key) WHERE holds_key;
CREATE INDEX work_dead ON work (id) WHERE status = 'dead';

CREATE TABLE key_hints (
    lane text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    id bigint NOT NULL DEFAULT nextval('work_ids'),
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (lane, tenant, id)
);

CREATE TABLE lanes (
    lane text COLLATE "C" PRIMARY KEY,
    next_tenant text COLLATE "C" NOT NULL DEFAULT '',
    paused boolean NOT NULL DEFAULT false,
    concurrency integer,
    rate float8,
    dead_blocks_key boolean NOT NULL DEFAULT true,
    paced_until timestamptz,
    ready_floor bigint NOT NULL DEFAULT 0,
    hint_floor bigint NOT NULL DEFAULT 0,
    last_id bigint NOT NULL DEFAULT 0,
    surveyed_at timestamptz,
    resurvey_at timestamptz,
    down_since timestamptz,
    retry_at timestamptz,
    error text
);

CREATE TABLE claims (
    token uuid PRIMARY KEY,
    claimed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz NOT NULL,
    returned integer NOT NULL DEFAULT 0,
    last_chance boolean NOT NULL DEFAULT false,
    lane text COLLATE "C" NOT NULL,
    ids bigint[] NOT NULL
);

CREATE INDEX claims_lane ON claims (lane);

CREATE TABLE outcomes (
    id bigint PRIMARY KEY,
    finished_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    status status NOT NULL,
    attempts integer NOT NULL,
    lane text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL
);

CREATE INDEX outcomes_finished ON outcomes (status, finished_at);

CREATE TABLE failures (
    work_id bigint NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    attempt integer NOT NULL,
    error_class text NOT NULL,
    error text NOT NULL,
    traceback text NOT NULL,
    PRIMARY KEY (work_id, id)
);

CREATE TABLE changes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    work_id bigint,
    subject text,
    action text NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL
);

CREATE INDEX changes_work ON changes (work_id);

CREATE TABLE replays (
    id bigint PRIMARY KEY,
    original bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    request_id text COLLATE "C" NOT NULL,
    lane text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    UNIQUE (tenant, request_id)
);

CREATE TABLE tallies (
    lane text COLLATE "C" NOT NULL,
    at timestamptz NOT NULL,
    shard integer NOT NULL,
    completed bigint NOT NULL,
    discarded bigint NOT NULL,
    failed bigint NOT NULL,
    died bigint NOT NULL,
    PRIMARY KEY (lane, at, shard)
);

CREATE TABLE samples (
    at timestamptz NOT NULL,
    lane text COLLATE "C" NOT NULL,
    backlog bigint NOT NULL,
    oldest_due float8 NOT NULL,
    PRIMARY KEY (at, lane)
);

CREATE TABLE pulses (
    name text PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    lanes text[] NOT NULL,
    probe text
);

CREATE TABLE retention (
    rule text PRIMARY KEY,
    reached timestamptz NOT NULL DEFAULT '-infinity'
);
