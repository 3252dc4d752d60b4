import re
import socket
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import pytest
from waiting import read_until

from phrasematch import Index, Matcher

pytestmark = pytest.mark.slow

KEY = "s3cret"
TARGETS = ["heat drill", "flow valve", "roof pad"]


def test_a_server_answers_many_clients_as_it_answers_one(indexed, spawn):
    server = spawn("serve", "run", "--index", "parts", "--port", 0, "--key", KEY)
    address = re.search(r"http://127\.0\.0\.1:\d+", read_until(server, "Listening"))[0]
    headers, matcher = {"Authorization": f"Bearer {KEY}"}, Matcher.load("run")
    http = httpx.Client(base_url=address, headers=headers, timeout=120, trust_env=False)

    def post(route, **body):
        return http.post(route, json=body)

    alone = matcher.score("pump", TARGETS, independent=True)
    client = cohere.ClientV2(api_key=KEY, base_url=address)
    results = client.rerank(model="any", query="pump", documents=TARGETS, top_n=2).results
    assert [one.index for one in results] == list((-alone).argsort()[:2])
    assert [one.relevance_score for one in results] == pytest.approx(sorted(alone)[:0:-1])
    jina = post("/v1/rerank", query="pump", documents=[{"text": "pad"}], return_documents=True)
    assert jina.json()["results"][0]["document"] == {"text": "pad"}
    assert post("/rerank", query="pump", documents=[]).json()["results"] == []

    found = post("/search", anchor="pump", context="F16", top=3).json()["results"]
    expected = Index.load("parts", model=matcher).search("pump", "F16", top=3)
    assert [row["id"] for row in found] == expected.id.tolist()

    # The same anchor, so that a shared batch would change the scores.
    bodies = [{"anchor": "pump", "targets": [*TARGETS, f"pad {at}"]} for at in range(8)]
    single = [post("/score", **body).json() for body in bodies]
    assert single[0]["scores"] == pytest.approx(matcher.score("pump", bodies[0]["targets"]))
    with ThreadPoolExecutor(8) as pool:
        mixed = [*bodies[:4], {"anchor": "pump", "targets": [""]}, *bodies[4:]] * 3
        answers = list(pool.map(lambda body: post("/score", **body), mixed))
    assert [answer.json() for answer in answers if answer.is_success] == single * 3
    assert ["the target is empty" in answer.text for answer in answers[4::9]] == [True] * 3

    limits = http.get("/health", headers={"Authorization": ""}).json()["limits"]
    as_json = {"Content-Type": "application/json"}
    for status, answer in [
        (401, http.post("/score", json=bodies[0], headers={"Authorization": "Bearer other"})),
        (411, http.post("/score", content=iter([b"{}"]))),
        (413, http.post("/score", content=b" " * (limits["bytes"] + 1))),
        (413, post("/score", anchor="a", targets=["b"] * (limits["texts"] + 1))),
        (413, post("/rerank", query="a", documents=["b" * (limits["characters"] + 1)])),
        (422, post("/score", anchor="a", targets=["b"], relations=True)),
        (422, post("/search", anchor="a", top=0)),
        (422, http.post("/score", content=b"{", headers=as_json)),
        (
            422,
            http.post("/score", content=rb'{"anchor": "\ud800", "targets": []}', headers=as_json),
        ),
    ]:
        assert answer.status_code == status and answer.json()["message"], answer.text
    assert post("/score", **bodies[0]).json() == single[0]


def test_a_port_in_use_and_an_empty_key_are_refused(trained, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Change --host or --port" in cli("serve", "run", "--port", port, ok=False).err
    assert "the key is empty" in cli("serve", "run", "--key", "", ok=False).err
