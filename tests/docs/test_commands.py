"""The manual's shell commands are ones that the real programs take."""

import re
import subprocess

import click
import pytest
import tornado.options
import yaml

from inbox_core.ingress.webhooks import Receiver, Stripe
from tests.docs.claims import CLAIMED, claim
from tests.docs.pages import BLOCKS, PAGES, ROOT, block, inline_tokens
from tests.docs.shell import check

SECRETS = claim("docker.md", "openssl rand")
REQUESTS = claim("docker.md", "curl")
QUICK_START = block("README.md", "psql")  # tests/worker/test_readme.py runs it.
SCRIPTS = [
    it for it in BLOCKS if it.language == "sh" and it not in (SECRETS, REQUESTS, QUICK_START)
]
CLAIMED.update(SCRIPTS)

# These print their arguments, in place of the programs.
STAND_INS = """
set -eu
docker() { printf '%s\\t' docker "$@"; echo; }
curl() { printf '%s\\t' curl "$@"; echo; }
"""


@pytest.mark.parametrize("script", SCRIPTS, ids=str)
def test_each_command_parses(script):
    for line in filter(None, script.text.splitlines()):
        check(line)


def test_commands_in_running_text_parse_too():
    spans = {it.content for page in PAGES for it in inline_tokens(page) if it.type == "code_inline"}
    for span in spans:
        if span.startswith(("make ", "celery -A ", "celery-inbox ")) and "COMMAND" not in span:
            check(span)


@pytest.mark.parametrize(
    "line",
    [
        "celery -A shop inbox migrat",
        "celery -A shop inbox migrate --dry",
        "celery -A shop inbox flower --adress=x",
        "celery -A shop worker --queue-name x",
        "make nothing",
        "make chaos ARGS=--sed=1",
        "make bench ARGS=nothing",
        "unknown program",
    ],
)
def test_a_wrong_command_is_noticed(line):
    with pytest.raises((AssertionError, click.UsageError, tornado.options.Error)):
        check(line)


def test_the_docker_lines_make_the_secrets_and_sign_a_request(inbox, tmp_path):
    (tmp_path / "docker").mkdir()
    script = STAND_INS + SECRETS.text + REQUESTS.text
    printed = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True)
    up, *requests, look = (line.split("\t") for line in printed.splitlines())
    secrets = dict(it.split("=") for it in (tmp_path / "docker/.env").read_text().split())
    compose = (ROOT / "docker/compose.yaml").read_text()

    assert set(secrets) == set(re.findall(r"\$\{(\w+):\?", compose))
    assert up[:3] == ["docker", "compose", "up"]
    assert look[3] in yaml.safe_load(compose)["services"]
    receiver = Receiver(inbox, Stripe(secrets["WEBHOOK_SECRET"]))
    replies = [receiver.receive(dict([it[2].split(": ")]), it[4].encode()) for it in requests]
    assert [reply.status for reply in replies] == [202, 200]
