"""Reads other systems' queues and topics into the inbox."""

from inbox_core.ingress.brokers.bullmq import BullMQ
from inbox_core.ingress.brokers.consuming import consuming, register
from inbox_core.ingress.brokers.incoming import Incoming
from inbox_core.ingress.brokers.kafka import Kafka
from inbox_core.ingress.brokers.rabbitmq import RabbitMQ
from inbox_core.ingress.brokers.sqs import SQS

__all__ = [
    "SQS",
    "BullMQ",
    "Incoming",
    "Kafka",
    "RabbitMQ",
    "consuming",
    "register",
]
