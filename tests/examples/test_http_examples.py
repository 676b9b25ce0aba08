"""The examples that use HTTP, run as their readers would."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "name", ["fastapi_orders", "signed_webhook", "idempotency_key", "outbox_chain"]
)
def test_the_example_passes_its_own_checks(pytestconfig, empty_url, name):
    script = pytestconfig.rootpath / "examples" / f"{name}.py"

    ran = subprocess.run(
        [sys.executable, script],
        env={**os.environ, "DATABASE_URL": empty_url},
        capture_output=True,
        text=True,
    )

    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines()[-1].startswith("ok: ")
