"""Draws each comparison with a peer as a bar, on a scale of doublings."""

import math
from html import escape

# A label, our figure and the peer's.
COMPARISONS = [
    ("Batch handler / PgQueuer", "sharing: batch", "peer: handle"),
    ("RabbitMQ source / a loop", "ingress: rabbitmq", "ingress: loop, one at a time"),
    ("Relay / a loop", "outbox: relay", "outbox: loop, one confirm at a time"),
    ("Default handler / recipe", "inbox: handle", "recipe: handle"),
    ("accept_many.delay / recipe", "delay: accept_many.delay to effect", "recipe: handle"),
    ("accept.delay / recipe", "delay: accept.delay to effect", "recipe: handle"),
    ("group=50 / PgQueuer", "sharing: group", "peer: handle"),
    ("accept_many / PgQueuer", "inbox: accept_many", "peer: enqueue many"),
    ("accept / PgQueuer", "inbox: accept", "peer: enqueue"),
    ("Webhooks, 32 senders / by hand", "webhooks: ours", "webhooks: plain"),
    ("Default handler / PgQueuer", "inbox: handle", "peer: handle"),
    ("Webhooks, 1 sender / by hand", "webhooks: ours, one sender", "webhooks: plain, one sender"),
    ("tasks.once / recipe", "delay: once.delay to effect", "recipe: handle"),
]
WIDTH, ROW, EVEN, DOUBLING = 720, 26, 340, 85


def chart(medians):
    ratios = {label: medians[ours] / medians[peer] for label, ours, peer in COMPARISONS}
    height, parts = ROW * (len(ratios) + 1), []
    for row, (label, ratio) in enumerate(sorted(ratios.items(), key=lambda it: -it[1])):
        y, end = ROW * row + 16, EVEN + DOUBLING * math.log2(ratio)
        colour = "#2a7f62" if ratio >= 1 else "#b5482f"
        parts += [
            f'<text x="8" y="{y + 14}">{escape(label)}</text>',
            f'<rect x="{min(end, EVEN):.0f}" y="{y}" width="{abs(end - EVEN):.0f}" height="18"'
            f' fill="{colour}"/>',
            f'<text x="{max(end, EVEN) + 6:.0f}" y="{y + 14}">{ratio:.1f}x</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
            ' font-family="sans-serif" font-size="13">',
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            *parts,
            f'<path d="M{EVEN} 8V{height - 8}" stroke="black"/>',
            "</svg>\n",
        ]
    )
