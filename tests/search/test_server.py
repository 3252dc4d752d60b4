import http.client
import json
import re
import socket
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import cohere
import httpx
import numpy as np
import pytest
import uvicorn
from waiting import SECONDS, read_until, wait_until

from phrasematch import Index, Matcher, PhraseMatchError
from phrasematch.runtime.turns import Ticket, Turns, pause
from phrasematch.search.web import reranker, routes
from phrasematch.search.web.server import Access

KEY = "s3cret"
TARGETS = ["heat drill", "flow valve", "roof pad"]


@pytest.fixture(autouse=True)
def quiet_clients(monkeypatch):
    """No client reports on its use or goes through a proxy, and no key comes from outside."""
    monkeypatch.setenv("HAYSTACK_TELEMETRY_ENABLED", "false")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PHRASEMATCH_KEY", raising=False)


@pytest.fixture
def matcher(trained_folder):
    return Matcher.load(trained_folder / "models/run")


@pytest.fixture
def web(matcher):
    """A client of a server in this process."""
    access = Access.of("127.0.0.1", KEY, [], no_key=False)
    app = routes.build_app("run", matcher, None, access.refusal)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
        thread.start()
        with client_of(f"http://127.0.0.1:{listening.getsockname()[1]}") as client:
            client.get("/health")
            yield client
        server.should_exit = True
        thread.join(SECONDS)


def client_of(address):
    headers = {"Authorization": f"Bearer {KEY}"}
    return httpx.Client(base_url=address, headers=headers, timeout=SECONDS)


def rerank(web, documents, **more):
    answer = web.post("/v1/rerank", json={"query": "pump", "documents": documents, **more})
    assert answer.is_success, answer.text
    return answer.json()


def scores_in(answer):
    return [
        result["relevance_score"] for result in sorted(answer["results"], key=lambda r: r["index"])
    ]


@pytest.mark.slow
def test_the_command_answers_many_clients_as_it_answers_one(indexed, spawn, matcher):
    flags = ["--port", 0, "--key", KEY, "--allow-host", "search.example"]
    server = spawn("serve", "run", "--index", "parts", *flags)
    web = client_of(re.search(r"http://127\.0\.0\.1:\d+", read_until(server, "Listening"))[0])

    rows = web.post("/search", json={"anchor": "pump", "context": "F16", "top": 3}).json()
    expected = Index.load("parts", model=matcher).search("pump", "F16", top=3)
    assert [row["id"] for row in rows["results"]] == expected.id.tolist()
    for host, status in {"search.example:80": 200, "page.example": 403}.items():
        assert web.get("/health", headers={"Host": host}).status_code == status

    # The same anchor, so that a shared batch would change the scores.
    bodies = [{"anchor": "pump", "targets": [*TARGETS, f"pad {number}"]} for number in range(8)]
    single = [web.post("/score", json=body).json() for body in bodies]
    assert single[0]["scores"] == pytest.approx(matcher.score("pump", bodies[0]["targets"]))
    with ThreadPoolExecutor(8) as pool:
        mixed = [*bodies[:4], {"anchor": "pump", "targets": [""]}, *bodies[4:]] * 3
        answers = list(pool.map(lambda body: web.post("/score", json=body), mixed))
    assert [answer.json() for answer in answers if answer.is_success] == single * 3
    assert ["the target is empty" in answer.text for answer in answers[4::9]] == [True] * 3


def test_a_port_in_use_and_an_open_door_are_refused(trained, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Change --host or --port" in cli("serve", "run", "--port", port, ok=False).err
    assert "the key is empty" in cli("serve", "run", "--key", "", ok=False).err
    assert "Drop one" in cli("serve", "run", "--key", KEY, "--no-key", ok=False).err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "search.example"])
def test_listening_beyond_the_machine_needs_a_key_or_the_flag(host, monkeypatch):
    with pytest.raises(PhraseMatchError, match="--no-key"):
        Access.of(host, None, [], no_key=False)
    headers = {"host": "localhost"}
    assert Access.of(host, None, [], no_key=True).refusal("/score", headers) is None
    monkeypatch.setenv("PHRASEMATCH_KEY", KEY)
    assert Access.of(host, None, [], no_key=False).refusal("/score", headers)[0] == 401


@pytest.mark.parametrize(
    ("listens", "key", "allowed", "answered", "refused"),
    [
        (
            *("127.0.0.1", None, []),
            ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"],
            ["page.example", "localhost.example", "a@localhost", "192.0.2.7", "[", ""],
        ),
        ("localhost", KEY, ["Search.example:80"], ["search.example"], ["a.search.example"]),
        ("0.0.0.0", None, [], ["192.0.2.7:8000"], ["page.example"]),
        ("search.example", None, [], ["search.example:8000"], ["page.example"]),
        ("0.0.0.0", KEY, [], ["search.example"], []),
        ("0.0.0.0", KEY, ["search.example"], ["search.example"], ["page.example"]),
    ],
)
def test_which_hosts_are_answered(listens, key, allowed, answered, refused):
    access = Access.of(listens, key, allowed, no_key=not key)
    hosts = [*answered, *refused]
    assert [host for host in hosts if access.refusal("/health", {"host": host})] == refused


@pytest.mark.parametrize("name", ["*", "*.example", "http://search.example", ""])
def test_an_allowed_host_that_could_never_match_is_refused(name):
    with pytest.raises(PhraseMatchError, match="is no host name"):
        Access.of("127.0.0.1", None, [name], no_key=False)


def test_cohere_s_clients(web, matcher):
    alone = matcher.score("pump", TARGETS, independent=True)
    asked = {"model": "any", "query": "pump", "top_n": 2}
    first = cohere.Client(KEY, base_url=str(web.base_url))
    second = cohere.ClientV2(KEY, base_url=str(web.base_url))
    objects = [{"id": "7", "title": text} for text in TARGETS]
    for answer in (
        second.rerank(**asked, documents=TARGETS, max_tokens_per_doc=4096),
        first.rerank(**asked, documents=[{"text": text} for text in TARGETS]),
        first.rerank(**asked, documents=objects, rank_fields=["title"], return_documents=True),
    ):
        assert [result.index for result in answer.results] == list((-alone).argsort()[:2])
        assert [result.relevance_score for result in answer.results] == pytest.approx(
            sorted(alone)[:0:-1]
        )
    assert answer.results[0].document.title == TARGETS[alone.argmax()]


def test_haystack_s_rankers(web, matcher):
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.cohere import CohereRanker
    from haystack_integrations.components.rankers.huggingface_api import HuggingFaceTEIRanker
    from haystack_integrations.components.rankers.jina import JinaRanker

    address, key = str(web.base_url), Secret.from_token(KEY)
    jina = JinaRanker(api_key=key, base_url=f"{address}/v1/rerank")
    scores = dict(zip(TARGETS, matcher.score("pump", TARGETS, independent=True), strict=True))
    scores[""] = 0
    documents = [Document(content=text) for text in scores]
    for ranker in (
        jina,
        CohereRanker(api_key=key, api_base_url=address),
        HuggingFaceTEIRanker(url=address, token=key),
    ):
        ranked = ranker.run("pump", documents)["documents"]
        assert [result.content for result in ranked] == sorted(scores, key=scores.get, reverse=True)
        assert {result.content: result.score for result in ranked} == pytest.approx(scores)
    assert jina.run("pump", documents)["meta"] == {"model": "run", "usage": {"total_tokens": 7}}
    with pytest.raises(RuntimeError, match="the query is empty"):
        jina.run(" ", documents)


def test_langchain_s_reranker(web, matcher):
    """langchain-cohere has its successor, and cannot be installed beside today's cohere."""
    from langchain_classic.retrievers.document_compressors import CohereRerank
    from langchain_core.documents import Document

    alone = matcher.score("pump", TARGETS, independent=True)
    compressor = CohereRerank(client=cohere.Client(KEY, base_url=str(web.base_url)), top_n=1)
    [best] = compressor.compress_documents(list(map(Document, TARGETS)), "pump")
    assert best.page_content == TARGETS[alone.argmax()]
    assert best.metadata["relevance_score"] == pytest.approx(alone.max())


def test_what_other_rerank_clients_send(web, matcher, monkeypatch):
    alone = matcher.score("pump", TARGETS, independent=True)
    for top_n in (None, 0, -1, 99):
        assert scores_in(rerank(web, TARGETS, top_n=top_n)) == pytest.approx(alone)
    assert rerank(web, [])["results"] == []
    assert rerank(web, ["pad"], return_documents=True)["results"][0]["document"] == {"text": "pad"}

    body = json.dumps({"query": "pump", "documents": TARGETS}).encode()
    as_json = {"Content-Type": "application/json"}
    chunked = web.post("/rerank", content=iter([body[:9], body[9:]]), headers=as_json)
    assert scores_in(chunked.json()) == pytest.approx(alone)

    long = "flow valve " + "housing " * 1_400
    mixed = scores_in(rerank(web, [*TARGETS, " ", {"text": None}, long]))
    assert mixed[:5] == pytest.approx([*alone, 0, 0], abs=1e-6) and mixed[5] > 0
    assert scores_in(rerank(web, [long], max_tokens_per_doc=2)) == pytest.approx([alone[1]])
    monkeypatch.setattr(reranker, "PHRASE_LETTERS", 10)
    assert scores_in(rerank(web, [" ".join(TARGETS)])) == pytest.approx([alone.max()], abs=1e-6)

    asked = {"query": "pump", "texts": TARGETS[:1], "raw_scores": True, "return_text": True}
    [raw] = web.post("/rerank", json=asked).json()
    assert raw["text"] == TARGETS[0] and 1 / (1 + np.exp(-raw["score"])) == pytest.approx(alone[0])


def test_a_refusal_says_why(web):
    def post(route, **body):
        return web.post(route, json=body)

    limits = web.get("/health", headers={"Authorization": ""}).json()["limits"]
    as_json, large = {"Content-Type": "application/json"}, b" " * (limits["bytes"] + 1)
    half_a_pair = rb'{"anchor": "\ud800", "targets": []}'
    for status, words, answer in [
        (401, "Bearer KEY", web.post("/score", json={}, headers={"Authorization": "Bearer b"})),
        (403, "--allow-host", web.post("/score", json={}, headers={"Host": "page.example"})),
        (404, "no index", post("/search", anchor="a")),
        (413, "1,000,000 bytes", web.post("/score", content=large)),
        (413, "1,000,000 bytes", web.post("/score", content=iter([large]))),
        (413, "targets", post("/score", anchor="a", targets=["b"] * (limits["texts"] + 1))),
        (413, "query", post("/rerank", query="b" * (limits["characters"] + 1), documents=[])),
        (422, "documents", post("/rerank", query="a")),
        (422, "rank_fields", post("/rerank", query="a", documents=[{"title": "b"}])),
        (422, "relations", post("/score", anchor="a", targets=["b"], relations=True)),
        (422, "top", post("/search", anchor="a", top=0)),
        (422, "JSON", web.post("/score", content=b"{", headers=as_json)),
        (422, "anchor", web.post("/score", content=half_a_pair, headers=as_json)),
    ]:
        assert answer.status_code == status and words in answer.json()["message"], answer.text
        assert answer.json()["detail"] == answer.json()["message"]


class Gate:
    """Notes each call's query, and holds the model until it is opened."""

    def __init__(self, matcher, monkeypatch):
        self.queries, self.opened, self._score = [], threading.Event(), matcher.score
        monkeypatch.setattr(matcher, "score", self.score)
        monkeypatch.setattr(reranker, "PART_CHARACTERS", 1)  # a call for each document

    def score(self, anchors, *arguments, **named):
        self.queries.append(anchors[0])
        assert self.opened.wait(SECONDS)
        return self._score(anchors, *arguments, **named)


def send(web, query, documents):
    """A request whose answer is not yet read, and which is in the queue."""
    before = queued(web)
    connection = http.client.HTTPConnection("127.0.0.1", web.base_url.port, timeout=SECONDS)
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    body = json.dumps({"query": query, "documents": documents})
    connection.request("POST", "/rerank", body, headers)
    wait_until(lambda: queued(web) > before)
    return connection


def queued(web):
    return web.get("/health").json()["requests"]


def test_work_stops_when_its_client_goes(web, matcher, monkeypatch):
    gate = Gate(matcher, monkeypatch)
    running = send(web, "running", TARGETS * 10)
    wait_until(lambda: gate.queries)
    waiting = send(web, "waiting", TARGETS)
    running.close()
    waiting.close()
    wait_until(lambda: queued(web) == 1)
    gate.opened.set()
    wait_until(lambda: queued(web) == 0)
    rerank(web, ["pad"])
    assert gate.queries == ["running", "pump"]


def test_a_small_request_overtakes_a_large_one_and_the_queue_has_a_bound(web, matcher, monkeypatch):
    gate = Gate(matcher, monkeypatch)
    monkeypatch.setitem(routes.LIMITS, "requests", 2)
    large = send(web, "large", TARGETS * 2)
    wait_until(lambda: gate.queries)
    small = send(web, "small", ["pad"])
    refused = web.post("/rerank", json={"query": "pump", "documents": TARGETS})
    assert refused.status_code == 503 and refused.headers["Retry-After"]
    gate.opened.set()
    assert [len(json.load(sent.getresponse())["results"]) for sent in (small, large)] == [1, 6]
    assert gate.queries[0] == gate.queries[-1] == "large"
    assert len(rerank(web, TARGETS)["results"]) == 3


def test_a_task_that_fails_or_is_cancelled_gives_up_its_turn():
    turns, task = Turns(), Ticket()

    def cancelled_halfway():
        turns.cancel(task)
        pause()

    with pytest.raises(CancelledError):
        turns.run(task, cancelled_halfway)
    with pytest.raises(ZeroDivisionError):
        turns.run(Ticket(), lambda: 1 / 0)
    assert turns.run(Ticket(), lambda: "next") == "next"


@pytest.mark.parametrize("model", ["model-4", "export-2"])
def test_a_group_that_is_scored_in_one_call_pauses_between_its_batches(model):
    matcher = Matcher.load(Path(__file__).parents[1] / "stored" / model)
    turns, task = Turns(), Ticket()

    def score_for_nobody():
        turns.cancel(task)
        return matcher.score("pump", TARGETS)

    with pytest.raises(CancelledError):
        turns.run(task, score_for_nobody)
