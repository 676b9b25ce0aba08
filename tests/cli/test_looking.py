"""status, list and show."""

import json
import shlex
from decimal import Decimal

from inbox_core import Outbox
from inbox_core.testing import drain
from tests.support.effects import drain_through_errors, emit, message


def suggestions(result):
    lines = [line for line in result.stdout.splitlines() if line.startswith("  celery -A shop")]
    return [shlex.split(line)[4:] for line in lines]


def test_status_leads_to_the_cause_and_to_a_requeue(cli, handled, inbox, broken, sql):
    for id, payload in ("a", "key"), ("b", "key"), ("c", "value"):
        handled(id, payload, tenant="o'neil & co")
    handled("another tenant's", "key", tenant="acme")

    status = cli("status", "--tenant", "o'neil & co")
    show, requeue = suggestions(status)
    cause = cli(*show).stdout
    broken.clear()
    cli(*requeue, "--yes")
    drain(inbox)

    assert "no price" in status.stdout
    assert "raise broken[payload]" in cause
    assert sorted(sql.effects()) == ["a", "b"]


def test_status_shows_both_boxes_and_suggests_the_right_one(cli, handled, outbox):
    handled("fine")
    emit(outbox, payload="value")
    drain_through_errors(outbox)

    status = cli.json("status")
    _, requeue = suggestions(cli("status"))

    assert status["inbox"]["counts"]["completed"] == 1
    assert [it["error_class"] for it in status["outbox"]["dead_letters"]] == ["ValueError"]
    assert cli.json(*requeue, "--yes")["changed"] == 1


def test_status_says_when_all_is_well_and_who_paused_what(cli, inbox):
    assert "Nothing needs attention" in cli("status").stdout

    inbox.accept(message())
    cli("pause", "default", "--actor", "ada", "--reason", "bad deploy")
    status = cli("status")

    assert suggestions(status) == [["doctor"], ["resume", "default"]]
    assert "paused by ada" in status.stdout
    assert "bad deploy" in status.stdout


def test_list_filters_and_pages(cli, handled):
    first, second = handled("a", "key"), handled("b", "key", tenant="acme")
    fine = handled("c")

    def ids(*words):
        return [it["id"] for it in cli.json("list", *words)["items"]]

    assert ids() == [fine, second, first]
    assert ids("--status", "dead", "--untenanted") == ids("--message-id", "a") == [first]
    assert ids("--tenant", "acme") == ids("--before", fine, "--limit", 1) == [second]
    assert ids("--older-than", "1h") == ids("--outbox") == []
    assert f"--before {fine}" in cli("list", "--limit", 1).stderr
    assert "KeyError" in cli("list").stdout


def test_a_payload_keeps_its_digits(cli, handled):
    digits = "12345678901234567890123.10000000000000000000010"
    id = handled("a", f'{{"amount":\r\n{digits}}}'.encode())

    shown = json.loads(cli("show", id, "--json").stdout, parse_float=Decimal)

    assert str(shown["payload"]["amount"]) == digits
    assert digits in cli("show", id).stdout


def test_an_app_without_an_inbox_needs_no_flag(cli, db):
    outbox = Outbox(db, {"*": [repr]})
    cli.use(None, outbox)
    emit(outbox)

    assert list(cli.json("status")) == ["outbox"]
    [delivery] = cli.json("list")["items"]
    assert delivery["destination"] in cli("show", delivery["id"]).stdout
    assert "needs an inbox" in cli("accept", "-", code=2).stderr
    assert "needs an inbox" in cli("quarantine", "list", code=2).stderr
