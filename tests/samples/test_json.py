"""Public JSON samples. Run with `--samples FOLDER`; see docs/architecture.md for its layout."""

import json
from pathlib import Path

from inbox_core.testing import drain
from tests.support.effects import message


def samples(config, pattern):
    paths = sorted(Path(config.getoption("--samples")).glob(pattern))
    assert paths, f"no samples match {pattern}"
    return paths


def test_every_valid_document_reaches_the_handler_as_json_loads_reads_it(pytestconfig, inbox):
    documents = {path.name: path.read_bytes() for path in samples(pytestconfig, "json/*.json")}
    got = {}
    inbox.handler("thing")(lambda payload, ctx: got.update({ctx.message.id: repr(payload)}))

    inbox.accept_many(message(name, document) for name, document in documents.items())
    drain(inbox)

    assert got == {name: repr(json.loads(document)) for name, document in documents.items()}


def test_a_canonical_form_is_a_duplicate_of_its_original(pytestconfig, inbox):
    for original in samples(pytestconfig, "canonical-json/input/*.json"):
        canonical = original.parent.parent / "output" / original.name

        assert not inbox.accept(message(original.name, original.read_bytes())).duplicate
        assert inbox.accept(message(original.name, canonical.read_bytes())).duplicate
