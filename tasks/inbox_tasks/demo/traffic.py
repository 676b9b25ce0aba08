"""The orders that the demo sends, and the sender's own record of having sent them."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from inbox_core import Message

RARE_PRODUCT = "piano"  # Only one order asks for it.
_EVERYDAY_PRODUCTS = ("tea", "coffee", "cocoa", "honey", "jam", "bread", "butter", "cheese")
PRODUCTS = (*_EVERYDAY_PRODUCTS, RARE_PRODUCT)

SENT_TABLE = "CREATE TABLE sent (order_id integer NOT NULL)"
_RECORD_SENT = "INSERT INTO sent SELECT unnest(%s::integer[])"


def order_paid(id: int, product: str, *, flaky: bool = False) -> Message:
    payload = {"id": id, "product": product, "cents": 500 + id % 40 * 25, "flaky": flaky}
    return Message(id=id, source="checkout", type="order.paid", payload=payload)


def traffic(orders: int) -> list[Message]:
    """One order in 10 comes twice, one in 20 is flaky, and one can never be billed."""
    chance = random.Random(0)
    special = {orders // 4: "unicorn", orders // 2: RARE_PRODUCT}
    messages = []
    for id in range(1, orders + 1):
        if id in special:
            messages.append(order_paid(id, special[id]))
        else:
            messages.append(order_paid(id, chance.choice(_EVERYDAY_PRODUCTS), flaky=id % 20 == 3))
        if id % 10 == 0:
            messages.append(chance.choice(messages[-10:]))
    return messages


def send(
    messages: Sequence[Message],
    accept: Any,
    db: psycopg.Connection[Any],
    on_progress: Callable[[], object],
) -> None:
    for start in range(0, len(messages), 100):
        part = messages[start : start + 100]
        db.execute(_RECORD_SENT, [[int(message.id) for message in part]])
        for message in part:
            accept.delay(message)
        on_progress()
