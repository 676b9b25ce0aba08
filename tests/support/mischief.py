"""Ways for a handler to break the transaction that it was given."""

from tests.support.effects import Effect


def driver(ctx):
    return ctx.connection.connection.driver_connection


def in_failing_block(block):
    with block:
        raise RuntimeError


def swallow_a_flush_error(ctx):
    ctx.session.add_all([Effect(n=-1, name="x"), Effect(n=-1, name="y")])
    ctx.session.flush()


MISCHIEF = {
    "connection.commit": lambda ctx: ctx.connection.commit(),
    "connection.rollback": lambda ctx: ctx.connection.rollback(),
    "connection.close": lambda ctx: ctx.connection.close(),
    "connection.invalidate": lambda ctx: ctx.connection.invalidate(),
    "session.rollback": lambda ctx: ctx.session.rollback(),
    "session.close": lambda ctx: ctx.session.close(),
    "session.invalidate": lambda ctx: ctx.session.invalidate(),
    "session.connection.commit": lambda ctx: ctx.session.connection().commit(),
    "session.transaction.commit": lambda ctx: ctx.session.get_transaction().commit(),
    "failed begin block": lambda ctx: in_failing_block(ctx.session.begin()),
    "failed session block": lambda ctx: in_failing_block(ctx.session),
    "COMMIT": lambda ctx: ctx.connection.exec_driver_sql("COMMIT"),
    "COMMIT AND CHAIN": lambda ctx: ctx.connection.exec_driver_sql("COMMIT AND CHAIN"),
    "ROLLBACK": lambda ctx: ctx.connection.exec_driver_sql("ROLLBACK"),
    "driver.commit": lambda ctx: driver(ctx).commit(),
    "driver.rollback": lambda ctx: driver(ctx).rollback(),
    "driver.close": lambda ctx: driver(ctx).close(),
    "database error": lambda ctx: ctx.connection.exec_driver_sql("SELECT 1 / 0"),
    "flush error": swallow_a_flush_error,
}
