"""Keeps a worker consuming from Redis after its acknowledgements have failed.

kombu 5.7 goes on counting such a message against the prefetch. Once they fill it, the worker asks
for no more, and so never learns that it lost its connection.
"""

from typing import Any

from celery import bootsteps
from kombu.transport import virtual


class ForgetFailedAcks(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        if consumer.connection.transport.driver_type != "redis":
            return
        held = consumer.task_consumer.channel.qos
        ack = held.ack

        def ack_or_forget(tag: str) -> None:
            try:
                ack(tag)
            except Exception:
                virtual.QoS.ack(held, tag)  # Redis may deliver it again, as after a crash.
                raise

        held.ack = ack_or_forget
