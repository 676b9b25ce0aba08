-- Keys: only a key's head can be claimed, and the rest of its work is queued.
--
-- Whoever adds to a key or frees one leaves a hint and takes no lock. Deciding at insert would
-- strand work that arrives as the head finishes; locking would stall workers behind producers.

CREATE OR REPLACE FUNCTION hint(_lane text, _tenant text, _key text) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO key_hints (lane, tenant, key) VALUES (_lane, _tenant, _key);
    PERFORM wake();
    RETURN true;
END $$;

-- Spend some of the tenants' hints, and give each key without a head its oldest queued row.
-- The caller holds the lane's lock, so this statement sees every earlier promotion.
CREATE OR REPLACE FUNCTION promote(_lane text, _tenants text[], _each integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH spent AS (
        DELETE FROM key_hints
        WHERE ctid = ANY (ARRAY(
            SELECT hint.ctid
            FROM unnest(_tenants) AS turn (tenant), LATERAL (
                SELECT ctid FROM key_hints
                WHERE lane = _lane AND tenant = turn.tenant
                ORDER BY id LIMIT _each
            ) AS hint
        ))
        RETURNING tenant, key
    )
    UPDATE work
    SET status = 'pending', holds_key = true
    WHERE id = ANY (ARRAY(
        SELECT (
            SELECT id FROM work
            WHERE lane = _lane AND tenant = hint.tenant AND key = hint.key AND status = 'queued'
            ORDER BY id LIMIT 1 FOR UPDATE
        )
        FROM (SELECT DISTINCT tenant, key FROM spent) AS hint
        WHERE (
            SELECT true FROM work
            WHERE lane = _lane AND tenant = hint.tenant AND key = hint.key AND holds_key LIMIT 1
        ) IS NULL
    ));
END $$;
