"""A name that a public module exports is one that the docs show."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = [
    "inbox_core",
    "inbox_core.destinations",
    "inbox_core.ingress.brokers",
    "inbox_core.ingress.webhooks",
    "inbox_core.integrations.alembic",
    "inbox_core.integrations.django",
    "inbox_core.testing",
    "inbox_tasks",
]


@pytest.mark.parametrize("module", PUBLIC)
def test_each_exported_name_appears_as_code_in_the_docs(module):
    pages = [path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    code = [it for page in pages for it in re.findall(r"(?s)```.*?```|`[^`]+`", page)]
    shown = set(re.findall(r"\w+", " ".join(code)))

    assert set(import_module(module).__all__) <= shown
