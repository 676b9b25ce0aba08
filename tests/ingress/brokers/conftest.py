"""The four brokers: real RabbitMQ and Valkey, librdkafka's mock cluster and moto's server."""

import os
from contextlib import closing

import pytest

from tests.ingress.brokers import producers
from tests.support.effects import write_effect


@pytest.fixture(autouse=True)
def only_dummy_aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}/"
    server.stop()


@pytest.fixture
def cluster():
    import confluent_kafka

    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = host.list_topics(timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"
    del host


@pytest.fixture(params=["RabbitMQ", "Kafka", "SQS", "BullMQ"])
def kind(request):
    return request.param


@pytest.fixture
def address(request, kind):
    fixture = {"RabbitMQ": "rabbitmq", "Kafka": "cluster", "SQS": "moto", "BullMQ": "valkey"}[kind]
    server = request.getfixturevalue(fixture)
    return getattr(server, "url", server)


@pytest.fixture
def broker(kind, address):
    with closing(getattr(producers, kind)(address)) as producer:
        yield producer


@pytest.fixture
def shop(inbox):
    inbox.handler("*")(write_effect)
    return inbox
