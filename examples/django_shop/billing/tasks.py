"""Handlers and tasks. Celery's autodiscovery imports this in every worker."""

from pydantic import BaseModel
from shop.celery import app, inbox, outbox, tasks

from billing.models import Invoice


class Order(BaseModel):
    id: int
    cents: int


@inbox.handler("order.paid")
def bill(order: Order, ctx):
    invoice = Invoice.objects.create(order_id=order.id, cents=order.cents)
    outbox.emit("invoice.created", {"invoice": invoice.pk})


@tasks.once
def credit(ctx, invoice_id):
    invoice = Invoice.objects.get(pk=invoice_id)
    Invoice.objects.create(order_id=invoice.order_id, cents=-invoice.cents)


@app.task
def send_invoice(created):
    print(f"mailing the invoice for order {Invoice.objects.get(pk=created['invoice']).order_id}")
