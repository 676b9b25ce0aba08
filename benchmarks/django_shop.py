"""The same application as `shop`, on Django."""

import django
import sqlalchemy as sa
from celery import Celery
from django.conf import settings
from django.db import connection, models

from benchmarks import workload
from benchmarks.shop import Order
from inbox_core.integrations.django import DjangoInbox
from inbox_tasks import install

url = sa.make_url(workload.DATABASE)
parts = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
default = {"ENGINE": "django.db.backends.postgresql", "PASSWORD": url.password, **parts}
settings.configure(DATABASES={"default": default})
django.setup()

app = Celery("django_shop", broker=workload.BROKER)
inbox = DjangoInbox()
tasks = install(app, inbox)


class Effect(models.Model):
    n = models.BigAutoField(primary_key=True)
    message_id = models.TextField()
    amount = models.BigIntegerField()

    class Meta:
        app_label = "shop"
        db_table = "effects"


@inbox.handler("plain")
def plain(order, ctx):
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO effects (message_id, amount) VALUES (%(id)s, %(amount)s)", order
        )


@inbox.handler("orm")
def orm(order: Order, ctx):
    Effect.objects.create(message_id=order.id, amount=order.amount)
