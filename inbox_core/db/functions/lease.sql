-- Leases: keeping one, handing work back, and recovering the claims of workers that are gone.

CREATE OR REPLACE FUNCTION heartbeat(_token uuid, _lease float8) RETURNS boolean
LANGUAGE plpgsql PINNED AS $$
BEGIN
    UPDATE claims SET expires_at = clock_timestamp() + make_interval(secs => _lease)
    WHERE token = _token AND expires_at > clock_timestamp();
    RETURN FOUND;
END $$;

-- The reaper doesn't know a handler's attempt limit, so the worker says when a crash is final.
CREATE OR REPLACE FUNCTION mark_last_chance(_token uuid) RETURNS void
LANGUAGE plpgsql PINNED AS $$
BEGIN
    UPDATE claims SET last_chance = true WHERE token = _token AND expires_at > clock_timestamp();
END $$;

-- Undo the claim of rows that never ran.
CREATE OR REPLACE FUNCTION unclaim(_token uuid, _ids bigint[], _alone boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE work
    SET status = CASE WHEN attempts > 1 THEN 'retryable' ELSE 'pending' END::status,
        attempts = attempts - 1, claim = NULL, alone = _alone
    WHERE id = ANY (_ids) AND claim = _token;
    IF FOUND THEN
        PERFORM wake();
    END IF;
END $$;

-- Hand rows back at no cost in attempts. A claim with nothing left ends.
CREATE OR REPLACE FUNCTION hand_back(_token uuid, _ids bigint[], _alone boolean) RETURNS void
LANGUAGE plpgsql PINNED AS $$
DECLARE
    _claimed bigint[];
BEGIN
    SELECT ids INTO _claimed FROM claims WHERE token = _token AND expires_at > clock_timestamp();
    IF FOUND THEN
        PERFORM unclaim(_token, _ids, _alone);
        IF NOT EXISTS (SELECT FROM work WHERE id = ANY (_claimed) AND claim = _token) THEN
            DELETE FROM claims WHERE token = _token;
        END IF;
    END IF;
END $$;

-- End the backend that runs a claim's handler, which frees its locks. No time-out does that for a
-- frozen worker. Without the privilege the fence still holds, and only the locks stay longer.
CREATE OR REPLACE FUNCTION cut_off(_token uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'celery-inbox ' || _token;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;

-- Recover expired claims, and return the row that each was running.
CREATE OR REPLACE FUNCTION reap() RETURNS TABLE (work_id bigint, in_lane text, new_status status)
LANGUAGE plpgsql PINNED AS $$
DECLARE
    _lost claims;
    _left bigint[];
BEGIN
    FOR _lost IN
        SELECT * FROM claims WHERE expires_at <= clock_timestamp() LIMIT 100 FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM cut_off(_lost.token);
        _left := ARRAY(
            SELECT id FROM work WHERE id = ANY (_lost.ids) AND claim = _lost.token
            ORDER BY array_position(_lost.ids, id)
        );
        -- A locked row is being completed. The next round sees how that ended.
        CONTINUE WHEN cardinality(_left) > cardinality(ARRAY(
            SELECT id FROM work WHERE id = ANY (_left) AND claim = _lost.token
            FOR UPDATE SKIP LOCKED
        ));
        DELETE FROM claims WHERE token = _lost.token;

        -- Rows run in order, so only the first can have started. It pays for the crash, unless it
        -- was the database that went down.
        IF _left <> '{}' AND _lost.claimed_at > pg_postmaster_start_time() THEN
            work_id := _left[1];
            in_lane := _lost.lane;
            new_status := record_failure(
                work_id, CASE WHEN NOT _lost.last_chance THEN 0 END, true, 'LeaseExpired',
                'the worker died, froze or lost the database during this attempt', ''
            );
            RETURN NEXT;
        END IF;
        PERFORM unclaim(_lost.token, _left, true);
    END LOOP;
END $$;
