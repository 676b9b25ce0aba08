"""accept, given files as people save them."""

import json
import tracemalloc

import pytest

from inbox_core import Inbox
from inbox_core.testing import drain
from inbox_tasks.cli.documents import MAX_LINE
from tests.support.effects import message


def line(id, payload="1", **fields):
    head = json.dumps({"id": id, "source": "test", "type": "thing", **fields})
    return f'{head[:-1]}, "payload": {payload}}}'


A, B = line("a", "0.10000000000000000000001"), line("b", '"é"')


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\ufeff{A}\r\n\r\n \t\r\n{B}\r\n",
        f"[{A},{B}]",
        f"\ufeff\r\n [\n{A},\n{B}\n]\n",
    ],
    ids=["lines", "windows lines", "array", "windows array"],
)
def test_the_way_a_file_was_saved_makes_no_difference(cli, records, tmp_path, text):
    (tmp_path / "messages").write_bytes(text.encode())

    assert cli.json("accept", tmp_path / "messages")["accepted"] == 2
    assert cli.json("accept", "-", input=text)["duplicates"] == 2

    documents = [records.get(it.id).document for it in records.list()]
    assert documents == ['"é"', "0.10000000000000000000001"]


def test_bad_lines_are_named_and_the_good_ones_stored_in_order(cli, inbox, sql):
    lines = [line("z", key="k"), "", "{", line("z", "2"), line(""), "[]", line("a", key="k")]

    result = cli("accept", "-", input="\n".join(lines), code=1)
    drain(inbox)

    places, causes = zip(*(it.split(": ", 1) for it in result.stderr.splitlines()), strict=True)
    assert places == ("line 3", "line 4", "line 5", "line 6")
    assert "was accepted before" in causes[1]
    assert causes[2] == "id is empty"
    assert sql.effects() == ["z", "a"]


def test_a_bad_item_is_named_in_json(cli):
    result = cli("accept", "-", "--json", input=f'[{A}, {{"id": 1}}]', code=1)

    refusal, totals = map(json.loads, result.stdout.splitlines())
    assert (refusal["item"], refusal["code"]) == (2, "invalid_message")
    assert "`source`" in refusal["error"]
    assert totals == {"accepted": 1, "duplicates": 0, "refused": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{A}\n{B}".encode("utf-16"), "line 1: it isn't UTF-8"),
        (A.encode("utf-16-le"), "must be UTF-8"),
        (B.encode("latin-1"), "line 1: it isn't UTF-8"),
        (json.dumps(json.loads(A), indent=2), "one JSON object on each line"),
        (f"[{A}, {B}", "the array can't be read"),
        (line("a", "NaN"), "at 'NaN}'"),
        (f"\n[{A},\n{B},]", "at line 3: JSON is malformed: trailing comma"),
        ("[" * 100_000, "the array can't be read"),
    ],
    ids=["utf-16", "utf-16 with no mark", "latin-1", "indented", "cut", "nan", "comma", "deep"],
)
def test_an_unreadable_file_is_refused_with_the_cause(cli, records, content, cause):
    assert cause in cli("accept", "-", input=content, code=1).stderr
    assert records.count() == 0


def test_an_overlong_line_is_refused_without_being_held(cli, records, tmp_path):
    with (tmp_path / "messages").open("wb") as file:
        file.seek(10 * MAX_LINE)
        file.write(f"\n{A}".encode())

    tracemalloc.start()
    result = cli("accept", tmp_path / "messages", code=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert result.stderr == "line 1: the line is longer than 9 MiB\n"
    assert peak < 4 * MAX_LINE
    assert records.count() == 1


def test_a_full_backlog_stops_the_file_so_that_keys_keep_their_order(cli, db, records):
    inbox = Inbox(db, max_pending=2)
    inbox.accept(message("earlier"))
    cli.use(inbox)
    lines = [*(line(n, key="k") for n in range(1000)), line("later", consumer="other")]

    result = cli("accept", "-", input="\n".join(lines), code=4)

    assert "stopped at line 2" in result.stderr
    assert [it.message_id for it in records.list()] == ["0", "earlier"]
