"""The webhook endpoint, POST /stripe. It is apart from `shop` so that only it has the secret."""

import os

from shop import inbox

from inbox_core.ingress.webhooks import Receiver, Stripe, WebhookApp

stripe = Receiver(inbox, Stripe(os.environ["WEBHOOK_SECRET"]), types=["invoice.paid"])
app = WebhookApp({"stripe": stripe})
