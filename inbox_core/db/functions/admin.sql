-- What an operator can do to one record. Each returns whether the record's status allowed it.

CREATE OR REPLACE FUNCTION requeue(_id bigint) RETURNS boolean
LANGUAGE plpgsql PINNED AS $$
DECLARE
    _row work;
BEGIN
    -- One that its key has passed by queues again, ahead of everything newer.
    UPDATE work
    SET status = CASE WHEN key IS NULL OR holds_key THEN 'pending' ELSE 'queued' END::status,
        attempts = 0, due_at = NULL, waiting_since = NULL, error_class = NULL, error = NULL
    WHERE id = _id AND status = 'dead'
    RETURNING * INTO _row;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF _row.status = 'queued' THEN
        PERFORM hint(_row.lane, _row.tenant, _row.key);
    END IF;
    PERFORM wake();
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION discard(_id bigint) RETURNS boolean
LANGUAGE plpgsql PINNED AS $$
BEGIN
    PERFORM FROM work WHERE id = _id AND claim IS NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    CALL finish(NULL, ARRAY[_id], 'discarded');
    RETURN true;
END $$;
