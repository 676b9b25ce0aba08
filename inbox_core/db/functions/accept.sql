-- The inbox's side: storing messages, and reading claimed ones back.

-- `_batch` is a JSON array of messages. The result has an entry for each, in order: the id of a new
-- receipt, or [id, status, whether the content is the same] of the one that has its identity.
-- A new message whose id is past its `last_id` isn't stored, and its entry is null.
CREATE OR REPLACE FUNCTION accept(_batch jsonb, _lock_timeout text) RETURNS text
LANGUAGE plpgsql PINNED AS $$
DECLARE
    -- Ids go out in input order, since that is the order within a key.
    _ids bigint[] := ARRAY(
        SELECT nextval('work_ids') FROM generate_series(1, jsonb_array_length(_batch))
    );
    _new new_work[];
BEGIN
    IF _lock_timeout IS NOT NULL THEN
        PERFORM set_config('lock_timeout', _lock_timeout, true);
    END IF;

    WITH incoming AS (
        SELECT * FROM ROWS FROM (
            unnest(_ids),
            jsonb_to_recordset(_batch) AS (
                message_id text, source text, consumer text, tenant text, type text,
                version integer, key text, delay float8, fingerprint text, headers text,
                payload text, last_id bigint
            )
        ) AS message (id)
    ), stored AS (
        -- Every batch takes identities in the same order, so two can't deadlock.
        INSERT INTO receipts (
            id, message_id, source, consumer, tenant, type, version, key, fingerprint, headers,
            payload
        )
        SELECT id, message_id, source, consumer, tenant, type, version, key,
               decode(fingerprint, 'hex'), headers, payload
        FROM incoming
        WHERE id <= coalesce(last_id, id)
        ORDER BY message_id COLLATE "C", source COLLATE "C", consumer COLLATE "C",
                 tenant COLLATE "C", id
        ON CONFLICT ON CONSTRAINT receipts_identity DO NOTHING
        RETURNING id
    )
    SELECT array_agg((id, 'inbox:' || consumer, tenant, key, octet_length(payload), delay)::new_work)
    INTO _new FROM incoming
    WHERE (id IN (SELECT id FROM stored)) IS TRUE;  -- as a hash look-up, never a nested loop
    PERFORM add_work(_new);

    IF cardinality(_new) = cardinality(_ids) THEN
        RETURN to_json(_ids);
    END IF;

    -- Only a new statement sees a receipt that was committed while the insert waited for it.
    RETURN (
        SELECT json_agg((
            SELECT CASE WHEN id = message.new_id THEN to_json(id) ELSE json_build_array(
                id,
                coalesce(
                    (SELECT status FROM work WHERE work.id = receipts.id),
                    (SELECT status FROM outcomes WHERE outcomes.id = receipts.id)
                ),
                fingerprint = decode(message.fingerprint, 'hex')
            ) END
            FROM receipts
            WHERE (message_id, source, consumer, tenant)
                = (message.message_id, message.source, message.consumer, message.tenant)
        ) ORDER BY new_id)
        FROM ROWS FROM (
            unnest(_ids),
            jsonb_to_recordset(_batch) AS (
                message_id text, source text, consumer text, tenant text, fingerprint text
            )
        ) AS message (new_id)
    );
END $$;

-- Apart from the claim, so that no lock is held while a worker reads megabytes.
CREATE OR REPLACE FUNCTION claimed_messages(_ids bigint[]) RETURNS TABLE (
    id bigint, attempt integer, waited float8, troubled boolean,
    message_id text, source text, tenant text,
    type text, version integer, key text, headers text, payload text
)
LANGUAGE plpgsql PINNED AS $$
BEGIN
    RETURN QUERY
    SELECT w.id, w.attempts,
           coalesce(extract(epoch FROM clock_timestamp() - w.waiting_since), 0)::float8,
           w.error_class IS NOT NULL,
           r.message_id, r.source, nullif(r.tenant, ''), r.type, r.version, r.key, r.headers,
           r.payload
    FROM work AS w, LATERAL (SELECT * FROM receipts WHERE receipts.id = w.id LIMIT 1) AS r
    WHERE w.id = ANY (_ids);
END $$;
