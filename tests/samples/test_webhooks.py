"""Public GitHub and CloudEvents samples. Run with `--samples FOLDER`."""

import json
from urllib.parse import urlencode

import pytest
import yaml

from inbox_core.ingress.webhooks import CloudEvents, GitHub, Receiver, WebhookApp
from inbox_core.testing import drain
from tests.samples.test_json import samples
from tests.support.senders import SECRET, cloudevent, github, handled, serving


@pytest.mark.parametrize("as_form", [False, True])
def test_each_github_event_posted_twice_is_handled_once(pytestconfig, inbox, as_form):
    documents = {path.stem: path.read_bytes() for path in samples(pytestconfig, "github/*.json")}
    messages = handled(inbox)

    with serving(WebhookApp({"in": Receiver(inbox, GitHub(SECRET))})) as client:
        for name, document in documents.items():
            body = urlencode({"payload": document}).encode() if as_form else document
            headers = github(body, type=name, id=name)
            replies = [client.post("/in", content=body, headers=headers) for _ in range(2)]
            assert [reply.status_code for reply in replies] == [202, 200], name
    drain(inbox)

    assert len(messages) == len(documents)
    assert {it.type.partition(".")[0]: it.payload for it in messages} == {
        name: json.loads(document) for name, document in documents.items()
    }


@pytest.mark.parametrize("order", [1, -1], ids=["binary first", "structured first"])
def test_each_cloud_event_is_accepted_in_both_modes(pytestconfig, inbox, order):
    messages, expected = handled(inbox), {}

    with serving(WebhookApp({"in": Receiver(inbox, CloudEvents(SECRET))})) as client:
        for path in samples(pytestconfig, "cloudevents/*.yaml"):
            for sample in yaml.load_all(path.read_bytes(), yaml.BaseLoader):
                attributes, text = dict(sample["ContextAttributes"]), sample["Data"]
                data = json.loads(text) if "json" in attributes["datacontenttype"] else text
                envelope = json.dumps({**attributes, "data": data})
                content_type = attributes.pop("datacontenttype")
                binary = {**cloudevent(text, **attributes), "Content-Type": content_type}
                structured = {
                    "Authorization": binary["Authorization"],
                    "Content-Type": "application/cloudevents+json",
                }
                modes = [(text, binary), (envelope, structured)][::order]
                replies = [client.post("/in", content=body, headers=it) for body, it in modes]
                assert [reply.status_code for reply in replies] == [202, 200]
                expected[attributes["id"]] = data
    drain(inbox)

    assert len(messages) == len(expected)
    assert {it.headers["ce-id"]: it.payload for it in messages} == expected
