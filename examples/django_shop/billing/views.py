"""A real shop would authenticate both callers: see docs/webhooks.md."""

from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.views.decorators.http import require_POST
from shop.celery import inbox, tasks

from billing.models import Invoice
from billing.tasks import credit
from inbox_core import IdentityConflict, InvalidMessage, Message


@require_POST
def order_paid(request):
    id = request.headers.get("Idempotency-Key", "")
    try:
        receipt = inbox.accept(Message(id, "payments", "order.paid", request.body))
    except InvalidMessage as error:
        return JsonResponse({"error": error.code}, status=400)
    except IdentityConflict as error:
        return JsonResponse({"error": error.code}, status=409)
    return JsonResponse({"duplicate": receipt.duplicate}, status=202)


@require_POST
@transaction.atomic
def refund(request, order_id):
    owed = Invoice.objects.filter(order_id=order_id, cents__gt=0, is_cancelled=False)
    for invoice in owed.select_for_update():
        invoice.is_cancelled = True
        invoice.save()
        tasks.enqueue(credit.s(invoice.pk))
    return HttpResponse(status=202)
