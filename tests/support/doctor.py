"""Asks `doctor` about an inbox."""

import json

from celery import Celery
from celery.bin.celery import celery
from click.testing import CliRunner

from inbox_tasks import install


def findings(inbox, *words):
    app = Celery(broker="memory://", set_as_current=False)
    install(app, inbox)
    arguments = ["-A", app, "inbox", "doctor", "--json", *words]
    result = CliRunner().invoke(celery, arguments, catch_exceptions=False)
    return json.loads(result.stdout)["checks"]
