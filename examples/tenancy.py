"""Row-level security keeps a careless handler within its message's tenant.

DATABASE_URL=postgresql://localhost/scratch python examples/tenancy.py

The URL's role must be a superuser, since this makes a role for the handlers to run as.
"""

import os
from contextlib import suppress
from contextvars import ContextVar
from uuid import uuid4

import psycopg
from sqlalchemy import make_url, text
from sqlalchemy.exc import ProgrammingError

from inbox_core import Database, Inbox, Message
from inbox_core.testing import drain

URL, NAME = os.environ["DATABASE_URL"], f"example_{uuid4().hex[:8]}"

# A real worker logs in as its own role. The schema of the same name is first in its search path.
as_worker = make_url(URL).update_query_dict({"options": f"-c role={NAME}"})
inbox = Inbox(Database(as_worker, schema=NAME), tenant_setting="app.tenant", max_attempts=1)
current_tenant, seen = ContextVar("current_tenant"), {}


@inbox.wrap
def remember_tenant(ctx):
    current_tenant.set(ctx.tenant)
    yield


@inbox.handler("note.added")
def add_note(owner, ctx):
    ctx.session.execute(text("INSERT INTO notes VALUES (:owner)"), {"owner": owner})
    seen[current_tenant.get()] = ctx.session.scalars(text("SELECT tenant FROM notes")).all()


with psycopg.connect(URL, autocommit=True) as admin:
    Database(URL, schema=NAME).migrate()
    admin.execute(f"""
        SET search_path = {NAME};
        CREATE TABLE notes (tenant text);
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes USING (tenant = nullif(current_setting('app.tenant', true), ''));
        CREATE ROLE {NAME};
        GRANT USAGE ON SCHEMA {NAME} TO {NAME};
        GRANT ALL ON ALL TABLES IN SCHEMA {NAME} TO {NAME};  -- docs/tenancy.md grants less
        GRANT USAGE ON work_ids TO {NAME};
    """)
    try:
        for tenant in "acme", "globex":
            inbox.accept(Message("own", "app", "note.added", tenant, tenant=tenant))
        drain(inbox)
        stray = inbox.accept(Message("stray", "app", "note.added", "globex", tenant="acme"))
        with suppress(ProgrammingError):  # Unlike a worker, drain raises the handler's error.
            drain(inbox)

        assert seen == {"acme": ["acme"], "globex": ["globex"]}
        assert "row-level security" in inbox.admin.tenant("acme").get(stray.id).error
        assert admin.execute("SELECT count(*) FROM notes").fetchone() == (2,)
    finally:
        admin.execute(f"DROP SCHEMA {NAME} CASCADE; DROP ROLE {NAME}")
print("ok: each tenant saw its own note, and a stray write was refused")
