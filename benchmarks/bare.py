"""What the database and SQLAlchemy allow: two processes that only insert the effect and commit."""

import sys

import sqlalchemy as sa

from benchmarks import workload

EACH = 10_000


def measure():
    with workload.python("-m", __name__, "0"), workload.python("-m", __name__, str(EACH)):
        yield "handle", workload.handled_per_second(2 * EACH)


if __name__ == "__main__":
    url = sa.make_url(workload.DATABASE).set(drivername="postgresql+psycopg")
    with sa.create_engine(url).connect() as connection:
        for order in workload.orders(EACH, start=int(sys.argv[1])):
            connection.execute(workload.EFFECT, order)
            connection.commit()
