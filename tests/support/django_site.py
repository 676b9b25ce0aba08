"""Django, set up inside this process, with the effects table as a model."""

import django
from django.conf import settings
from django.db import connections, models
from psycopg.conninfo import conninfo_to_dict

if not settings.configured:
    engine = {"ENGINE": "django.db.backends.postgresql"}
    settings.configure(DATABASES={"default": {**engine}, "other": {**engine}}, ALLOWED_HOSTS=["*"])
    django.setup()


class Effect(models.Model):
    n = models.BigAutoField(primary_key=True)
    name = models.TextField()

    class Meta:
        app_label = "tests"
        db_table = "effects"


class Note(models.Model):
    id = models.BigAutoField(primary_key=True)
    data = models.JSONField()
    at = models.DateTimeField()

    class Meta:
        app_label = "tests"
        db_table = "notes"


def point_at(url, alias="default", **options):
    from inbox_core.integrations.django.database import database_for

    parts = conninfo_to_dict(url)
    names = {
        "NAME": "dbname",
        "USER": "user",
        "PASSWORD": "password",
        "HOST": "host",
        "PORT": "port",
    }
    connections[alias].close()
    connections.settings[alias].update({name: parts.pop(it, "") for name, it in names.items()})
    connections.settings[alias]["OPTIONS"] = parts | options
    database_for.cache_clear()
