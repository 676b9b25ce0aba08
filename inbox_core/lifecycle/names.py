"""The names of lanes, as the database stores them."""

CONSUMERS = "inbox:"
DESTINATIONS = "outbox:"


def consumer_lane(consumer: str) -> str:
    return CONSUMERS + consumer


def destination_lane(destination: str) -> str:
    return DESTINATIONS + destination
