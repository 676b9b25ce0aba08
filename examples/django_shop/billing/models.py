"""Nothing here is unique, so a repeated effect would show."""

from django.db import models


class Invoice(models.Model):
    order_id = models.BigIntegerField()
    cents = models.BigIntegerField()
    is_cancelled = models.BooleanField(default=False)
