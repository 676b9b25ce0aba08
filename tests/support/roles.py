"""Ordinary roles, and a table whose rows each belong to a tenant."""

from urllib.parse import urlsplit
from uuid import uuid4

NOTES = """
    CREATE TABLE notes (tenant text, text text);
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (tenant = nullif(current_setting('app.tenant', true), ''));
    GRANT ALL ON notes TO PUBLIC;
"""


def login(sql, url, options=""):
    """Make a role, and return its name and a URL that logs in as it."""
    name, parts = f"role_{uuid4().hex}", urlsplit(url)
    sql(f"CREATE ROLE {name} LOGIN PASSWORD 'secret' {options}")
    sql(f"GRANT ALL ON effects, effects_n_seq, marks TO {name}")
    return name, parts._replace(netloc=f"{name}:secret@{parts.hostname}:{parts.port}").geturl()


def grant_documented(sql, root):
    """Run the SQL in the docs, and return its roles. They are renamed, being server-wide."""
    page = (root / "docs/tenancy.md").read_text().partition("## Privileges")[2]
    script = page.partition("```sql")[2].partition("```")[0]
    roles = {it: f"{it}_{uuid4().hex}" for it in ("producer", "worker", "operator")}
    for kind, name in roles.items():
        script = script.replace(f"inbox_{kind}", name)
    sql(script)
    return roles
