-- What an operator can do to one record. Each returns whether the record's status allowed it.

CREATE OR REPLACE FUNCTION requeue(_id bigint) RETURNS boolean
LANGUAGE plpgsql PINNED AS $$
BEGIN
    UPDATE work
    SET status = 'pending', attempts = 0, due_at = NULL, waiting_since = NULL,
        error_class = NULL, error = NULL
    WHERE id = _id AND status = 'dead';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM wake();
    RETURN true;
END $$;

-- A row that is being processed has a claim, so `finish` leaves it alone.
CREATE OR REPLACE FUNCTION discard(_id bigint) RETURNS boolean
LANGUAGE plpgsql PINNED AS $$
BEGIN
    RETURN finish(ARRAY[_id], NULL, 'discarded') = 1;
END $$;
