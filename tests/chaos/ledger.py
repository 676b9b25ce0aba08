"""The second stage's Celery app: it books what the shop announces."""

from tests.chaos.settings import Settings
from tests.chaos.stage import add_handlers, app_of, inbox_of

settings = Settings.inherited()
inbox = inbox_of("ledger", settings)
app, tasks = app_of("ledger", settings, inbox)
add_handlers("ledger", settings, inbox)
