"""HTTP requests into the inbox: providers' webhooks, and `Idempotency-Key`."""

from inbox_core.ingress.webhooks.asgi import WebhookApp
from inbox_core.ingress.webhooks.idempotency import accept_request
from inbox_core.ingress.webhooks.presets.cloudevents import CloudEvents
from inbox_core.ingress.webhooks.presets.github import GitHub
from inbox_core.ingress.webhooks.presets.shopify import Shopify
from inbox_core.ingress.webhooks.presets.standard import OutboxEvents, StandardWebhooks
from inbox_core.ingress.webhooks.presets.stripe import Stripe
from inbox_core.ingress.webhooks.provider import Incoming, Provider
from inbox_core.ingress.webhooks.receiver import Receiver
from inbox_core.ingress.webhooks.reply import Reply
from inbox_core.ingress.webhooks.secrets import UNSIGNED

__all__ = [
    "UNSIGNED",
    "CloudEvents",
    "GitHub",
    "Incoming",
    "OutboxEvents",
    "Provider",
    "Receiver",
    "Reply",
    "Shopify",
    "StandardWebhooks",
    "Stripe",
    "WebhookApp",
    "accept_request",
]
