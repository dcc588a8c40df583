import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import replace

import pytest
from servers import FLAGGED, fails, mock_server, says
from servers import mock as mock

from kmem.backends import calls, endpoint
from kmem.backends.endpoint import Endpoint
from kmem.backends.questions import Question, ask, check, fields, moderate
from kmem.params import Params
from kmem.support.errors import KmemError

KEY = "sk-made-up-0123456789"
SCHEMA = fields(rules={"type": "array", "items": {"type": "integer", "enum": [1, 2]}, "maxItems": 1})
BAD = ["refusal", "filtered", "null content", "null choices", "cut off", "unparsable", "out of range", "web page"]


def lm2(server, **values):
    return Endpoint.from_params(Params(lm2="model", lm2_url=server.url, **{"concurrency": 1} | values), "lm2")


def numbered(count):
    return [Question(f"Prompt {i}") for i in range(count)]


def test_replies_keep_their_order_and_are_asked_for_once(mock, capsys):
    together = threading.Barrier(4, timeout=20)
    mock.answer = lambda request: (together.wait(), says(request.prompt))[1]
    questions = numbered(8) * 2
    assert ask(lm2(mock, concurrency=4), questions, "Asking") == [q.prompt for q in questions]
    assert "Asking: 8 calls" in capsys.readouterr().out
    calls.served.clear()
    assert ask(lm2(mock, max_calls=0), questions, "Asking") == [q.prompt for q in questions]
    assert (len(mock.requests), calls.served, capsys.readouterr().out) == (8, {"mock-1"}, "")


def test_settings_are_sent_only_if_set_and_key_the_replies(mock):
    ask(lm2(mock), numbered(1), "Asking")
    ask(lm2(mock, lm2_temperature=0, lm2_reasoning="low"), numbered(1), "Asking")
    plain, tuned = (request.body for request in mock.requests)
    assert set(plain) == {"model", "messages", "max_completion_tokens"}
    assert tuned == plain | {"temperature": 0, "reasoning_effort": "low"}


@pytest.mark.parametrize("fault", [*BAD, "rate limit", "server error", "hang up"])
def test_a_passing_fault_is_retried(mock, fault):
    mock.script = [fault, says({"rules": [2]})]
    assert ask(lm2(mock), [Question("Which?", SCHEMA)], "Asking") == ['{"rules": [2]}']


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        *((fault, "bad replies", calls.TRIES) for fault in BAD),
        ("rate limit", "concurrency", 2),
        ("server error", "failed", 2),
        ("hang up", "does not answer", 2),
        ("quota", "quota", 1),
        (fails(404, "model_not_found"), "no such model", 1),
        (fails(400, "unsupported_value", "No such temperature."), "No such temperature", 1),
        (fails(400, "context_length_exceeded"), "too long", 1),
    ],
)
def test_a_lasting_fault_stops_the_run_and_keeps_finished_replies(mock, monkeypatch, fault, message, requests):
    monkeypatch.setattr(endpoint, "RETRIES", 1)
    questions = [replace(question, schema=SCHEMA) for question in numbered(9)]
    mock.answer = lambda request: fault if len(mock.requests) > 2 else None
    with pytest.raises(KmemError, match=message):
        ask(lm2(mock), questions, "Asking")
    assert len(mock.requests) == 2 + requests
    mock.requests.clear()
    mock.answer = lambda request: None
    ask(lm2(mock), questions, "Asking")
    assert [request.prompt for request in mock.requests] == [question.prompt for question in questions[2:]]


def test_a_call_in_flight_is_stored_when_another_stops_the_run(mock):
    arrived = threading.Barrier(2, timeout=20)

    def answer(request):
        arrived.wait()
        if request.prompt == "Prompt 0":
            return "quota"
        threading.Event().wait(0.2)

    mock.answer = answer
    with pytest.raises(KmemError, match="quota"):
        ask(lm2(mock, concurrency=2), numbered(2), "Asking")
    assert ask(lm2(mock, max_calls=0), numbered(2)[1:], "Asking")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_does_not_wait_for_the_server(mock):
    hanging, finished = threading.Event(), threading.Event()
    mock.answer = lambda request: (hanging.set(), finished.wait(), None)[2] if len(mock.requests) == 3 else None
    code = f"""
import signal
from kmem.backends.endpoint import Endpoint, Params
from kmem.backends.questions import Question, ask
signal.signal(signal.SIGINT, signal.default_int_handler)
lm2 = Endpoint.from_params(Params(lm2="model", lm2_url={mock.url!r}, concurrency=1), "lm2")
ask(lm2, [Question(f"Prompt {{i}}") for i in range(9)], "Asking")
"""
    process = subprocess.Popen([sys.executable, "-c", code])
    try:
        assert hanging.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    finally:
        process.kill()
        finished.set()
    assert len(mock.requests) == 3
    assert ask(lm2(mock, max_calls=0), numbered(2), "Asking")


def test_caps_refuse_a_batch_before_its_first_call(mock):
    ask(lm2(mock, max_calls=5), numbered(3), "Asking")
    with pytest.raises(KmemError, match="6 calls, and max_calls is 5"):
        ask(lm2(mock, max_calls=5), numbered(6), "Asking")
    with pytest.raises(KmemError, match="max_tokens"):
        ask(lm2(mock, max_tokens=200), numbered(6), "Asking")
    assert len(mock.requests) == 3


def test_caps_count_retries_and_hidden_tokens(mock):
    mock.script = ["refusal", says("Hm.", tokens=5000)]
    with pytest.raises(KmemError, match="max_tokens"):
        ask(lm2(mock, max_tokens=1000), numbered(3), "Asking")
    assert calls.spent == {"calls": 2, "tokens": 5050}


def test_openais_key_goes_only_where_it_belongs(mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("KMEM_JUDGE_KEY", "the-judges")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "the-administrators")
    check(lm2(mock))
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url + "/")
    check(Endpoint.from_params(Params(lm2="model"), "lm2"))
    monkeypatch.setenv("KMEM_LM2_KEY", "its-own\n")
    check(lm2(mock))
    assert [request.key for request in mock.requests] == [endpoint.NO_KEY, KEY, "its-own"]


def test_choosing_a_key_which_makes_no_request(mock, monkeypatch):
    openais = replace(lm2(mock), url="https://api.openai.com/v1")
    with pytest.raises(KmemError, match="KMEM_LM2_KEY or OPENAI_API_KEY"):
        endpoint.key(openais)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert endpoint.key(openais) == KEY
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1"):
        assert endpoint.key(replace(openais, url=url)) == endpoint.NO_KEY
    monkeypatch.setenv("OPENAI_API_KEY", "two\nlines")
    with pytest.raises(KmemError, match="OPENAI_API_KEY holds"):
        endpoint.key(openais)


def test_an_echoed_key_reaches_no_message_or_file(mock, monkeypatch, cache, capsys):
    monkeypatch.setenv("KMEM_LM2_KEY", KEY)
    seen = [repr(lm2(mock))]
    for status in (401, 403):
        mock.script = [fails(status, "invalid_api_key", f"Incorrect key: {KEY}")]
        with pytest.raises(KmemError, match=str(status)) as error:
            ask(lm2(mock), numbered(1), "Asking")
        seen += traceback.format_exception(error.value)
    mock.script = [says(f"You sent {KEY}")]
    ask(lm2(mock), numbered(1), "Asking")
    seen += [*capsys.readouterr(), *(path.read_text() for path in cache.rglob("*.json"))]
    assert KEY not in "".join(seen)


def test_check_always_asks_and_names_the_problem(mock):
    mock.script = [None, "cut off", "unparsable", "quota"]
    check(lm2(mock))
    check(lm2(mock))
    for message in ("json_schema", "quota"):
        with pytest.raises(KmemError, match=message):
            check(lm2(mock))
    with mock_server() as gone:
        pass
    with pytest.raises(KmemError, match="does not answer"):
        check(lm2(gone))


def test_moderation(mock):
    p = Params(moderation="model", moderation_url=mock.url, concurrency=1)
    texts = [f"Story {i} {FLAGGED * (i % 7 == 0)}" for i in range(40)] * 2
    check(Endpoint.from_params(p, "moderation"))
    mock.script = [(200, {"results": [{"flagged": False}]})]
    for _ in range(2):
        assert moderate(p, texts).tolist() == [FLAGGED in text for text in texts]
    assert [len(request.body["input"]) for request in mock.requests] == [1, 32, 32, 8]
    assert moderate(p, []).shape == (0,)
