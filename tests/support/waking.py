"""Tells a test when a listener is asleep."""


def asleep(sql):
    return sql.count("""pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""")
