-- Which lanes have something to claim, and when.

-- The seconds until each lane has something to claim: 0 for now, NULL if nothing is in sight.
CREATE OR REPLACE FUNCTION due_in(_lanes text[]) RETURNS TABLE (name text, seconds float8)
LANGUAGE plpgsql PINNED AS $$
DECLARE
    _state lanes;
    _opens_in float8;
BEGIN
    FOREACH name IN ARRAY _lanes LOOP
        _state := lane_state(name);
        IF first_tenant(_state, '') IS NOT NULL THEN
            seconds := 0;
        ELSE
            SELECT greatest(extract(epoch FROM due_at - clock_timestamp()), 0) INTO seconds
            FROM work
            WHERE lane = name AND status IN ('pending', 'retryable') AND due_at IS NOT NULL
            ORDER BY due_at LIMIT 1;
        END IF;
        IF seconds IS NOT NULL THEN
            _opens_in := opens_in(_state);
            seconds := CASE WHEN _opens_in IS NOT NULL THEN greatest(_opens_in, seconds) END;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- The lanes, among those whose names start with `_prefix`, in which work waits to be claimed.
CREATE OR REPLACE FUNCTION waiting_lanes(_prefix text) RETURNS SETOF text
LANGUAGE plpgsql PINNED AS $$
DECLARE
    _lane text COLLATE "C" := _prefix;
BEGIN
    LOOP
        _lane := least(
            (SELECT lane FROM work
             WHERE lane > _lane AND status IN ('pending', 'retryable') AND due_at IS NULL
               AND NOT alone
             ORDER BY lane LIMIT 1),
            (SELECT lane FROM work
             WHERE lane > _lane AND status IN ('pending', 'retryable') AND due_at IS NULL AND alone
             ORDER BY lane LIMIT 1),
            (SELECT lane FROM work
             WHERE lane > _lane AND status IN ('pending', 'retryable') AND due_at IS NOT NULL
             ORDER BY lane LIMIT 1),
            (SELECT lane FROM key_hints WHERE lane > _lane ORDER BY lane LIMIT 1)
        );
        EXIT WHEN _lane IS NULL OR NOT starts_with(_lane, _prefix);
        RETURN NEXT _lane;
    END LOOP;
END $$;
