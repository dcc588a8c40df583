import re
import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import replace

import pytest
from servers import FLAGGED, fails, mock_server, rate_limited, says
from servers import mock as mock

from kmem.backends import calls, connection, endpoint, pace
from kmem.backends.endpoint import Endpoint
from kmem.backends.questions import Question, ask, check, fields, moderate
from kmem.params import Params
from kmem.run import notebooks, preflight
from kmem.support.errors import KmemError

KEY = "sk-made-up-0123456789"
SCHEMA = fields(rules={"type": "array", "items": {"type": "integer", "enum": [1, 2]}, "maxItems": 1})
BAD = ["refusal", "filtered", "null content", "null choices", "cut off", "unparsable", "out of range", "web page"]


@pytest.fixture
def lm2(mock, machine, monkeypatch):
    """Makes an endpoint at the mock, whose minute is a quarter of a second."""
    monkeypatch.setattr(pace, "MINUTE", 0.25)

    def make(role="lm2", **values):
        usual = {role: "model", f"{role}_url": mock.url, "concurrency": 1}
        return Endpoint.from_params(Params(**usual | values), machine, role)

    return make


def limits(mock):
    return [request.body.get("max_completion_tokens") for request in mock.requests]


def numbered(count):
    return [Question(f"Prompt {i}") for i in range(count)]


def test_replies_keep_their_order_and_are_asked_for_once(mock, lm2, machine, capsys):
    together = threading.Barrier(4, timeout=20)
    mock.answer = lambda request: (together.wait(), says(request.prompt))[1]
    questions = numbered(8) * 2
    assert ask(lm2(concurrency=4), questions, "Asking") == [q.prompt for q in questions]
    assert "Asking: 8 calls" in capsys.readouterr().out
    machine.served.clear()
    assert ask(lm2(max_calls=0), questions, "Asking") == [q.prompt for q in questions]
    assert (len(mock.requests), machine.served, capsys.readouterr().out) == (8, {"mock-1"}, "")


def test_settings_are_sent_only_if_set_and_key_the_replies(mock, lm2):
    ask(lm2(), numbered(1), "Asking")
    ask(lm2(lm2_temperature=0, lm2_reasoning="low"), numbered(1), "Asking")
    plain, tuned = (request.body for request in mock.requests)
    assert set(plain) == {"model", "messages", "max_completion_tokens"}
    assert tuned == plain | {"temperature": 0, "reasoning_effort": "low"}


@pytest.mark.parametrize("fault", [*BAD, "rate limit", "server error", "hang up", "error under a 200"])
def test_a_passing_fault_is_retried(mock, lm2, fault):
    mock.script = [fault, says({"rules": [2]})]
    assert ask(lm2(), [Question("Which?", SCHEMA)], "Asking") == ['{"rules": [2]}']


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        *((fault, "bad replies", calls.TRIES) for fault in BAD if fault != "cut off"),
        ("cut off", "Raise `reply_tokens`", 1 + calls.TRIES),
        ((*fails(429, "rate_limit_exceeded", "Per day."), {"retry-after": "3600"}), "later.*Per day", 1),
        (fails(429, "rate_limit_exceeded", "Request too large for model."), "too large", 1),
        ("error under a 200", "The provider is down", 2),
        ((200, {"error": "Unexpected endpoint."}), "Unexpected endpoint", 2),
        (fails(200, "insufficient_quota"), "no quota", 1),
        ("server error", "failed", 2),
        ("hang up", "does not answer", 2),
        ("quota", "quota", 1),
        (fails(404, "model_not_found"), "no such model", 1),
        (fails(400, "unsupported_value", "No such temperature."), "No such temperature", 1),
        (fails(400, "context_length_exceeded"), "too long", 1),
    ],
)
def test_a_lasting_fault_stops_the_run_and_keeps_finished_replies(mock, lm2, monkeypatch, fault, message, requests):
    monkeypatch.setattr(connection, "RETRIES", 1)
    questions = [replace(question, schema=SCHEMA) for question in numbered(9)]
    mock.answer = lambda request: fault if len(mock.requests) > 2 else None
    with pytest.raises(KmemError, match=message):
        ask(lm2(), questions, "Asking")
    assert len(mock.requests) == 2 + requests
    mock.requests.clear()
    mock.answer = lambda request: None
    ask(lm2(), questions, "Asking")
    assert [request.prompt for request in mock.requests] == [question.prompt for question in questions[2:]]


def test_a_call_in_flight_is_stored_when_another_stops_the_run(mock, lm2):
    arrived = threading.Barrier(2, timeout=20)

    def answer(request):
        arrived.wait()
        if request.prompt == "Prompt 0":
            return "quota"
        threading.Event().wait(0.2)

    mock.answer = answer
    with pytest.raises(KmemError, match="quota"):
        ask(lm2(concurrency=2), numbered(2), "Asking")
    assert ask(lm2(max_calls=0), numbered(2)[1:], "Asking")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_does_not_wait_for_the_server(mock, lm2):
    hanging, finished = threading.Event(), threading.Event()
    mock.answer = lambda request: (hanging.set(), finished.wait(), None)[2] if len(mock.requests) == 3 else None
    code = f"""
import signal
from kmem.backends.endpoint import Endpoint, Machine, Params
from kmem.backends.questions import Question, ask
signal.signal(signal.SIGINT, signal.default_int_handler)
p = Params(lm2="model", lm2_url={mock.url!r}, concurrency=1)
lm2 = Endpoint.from_params(p, Machine.from_params(p), "lm2")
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
    assert ask(lm2(max_calls=0), numbered(2), "Asking")


def test_caps_refuse_a_batch_before_its_first_call(mock, lm2):
    ask(lm2(max_calls=5), numbered(3), "Asking")
    with pytest.raises(KmemError, match="6 calls, and max_calls is 5"):
        ask(lm2(max_calls=5), numbered(6), "Asking")
    with pytest.raises(KmemError, match="max_tokens"):
        ask(lm2(max_tokens=200), numbered(6), "Asking")
    assert len(mock.requests) == 3


def test_caps_are_on_a_whole_run(mock, monkeypatch, tmp_path):
    monkeypatch.setattr(preflight, "check", lambda p, machine: None)
    values = {"corpus": "sample", "run_dir": tmp_path / "run", "lm2": "model", "lm2_url": mock.url, "max_calls": 5}

    def notebook(name, count):
        run = notebooks.start(name, {name: str(value) for name, value in values.items()})
        ask(Endpoint.from_params(run.p, run.machine, "lm2"), numbered(count), "Asking")
        run.finish()

    notebook("01_data", 2)
    notebook("02_init", 4)
    with pytest.raises(KmemError, match="6 calls, and max_calls is 5"):
        notebook("03_em", 6)
    for name, count in (("01_data", 2), ("02_init", 4), ("03_em", 6)):  # a second run counts from zero
        notebook(name, count)
    assert len(mock.requests) == 6


def test_caps_count_retries_and_hidden_tokens(mock, lm2, machine):
    mock.script = ["refusal", says("Hm.", tokens=5000)]
    with pytest.raises(KmemError, match="max_tokens"):
        ask(lm2(max_tokens=1000), numbered(3), "Asking")
    assert machine.spent == {"calls": 2, "tokens": 5050}


def test_openais_key_goes_only_where_it_belongs(mock, lm2, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("KMEM_JUDGE_KEY", "the-judges")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "the-administrators")
    check(lm2())
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url + "/")
    check(lm2(lm2_url=""))
    monkeypatch.setenv("KMEM_LM2_KEY", "its-own\n")
    check(lm2())
    assert [request.key for request in mock.requests] == [endpoint.NO_KEY, KEY, "its-own"]


def test_choosing_a_key_which_makes_no_request(mock, lm2, monkeypatch):
    openais = replace(lm2(), url="https://api.openai.com/v1")
    with pytest.raises(KmemError, match="KMEM_LM2_KEY or OPENAI_API_KEY"):
        endpoint.key(openais)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert endpoint.key(openais) == KEY
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1"):
        assert endpoint.key(replace(openais, url=url)) == endpoint.NO_KEY
    monkeypatch.setenv("OPENAI_API_KEY", "two\nlines")
    with pytest.raises(KmemError, match="OPENAI_API_KEY holds"):
        endpoint.key(openais)


def test_an_echoed_key_reaches_no_message_or_file(mock, lm2, monkeypatch, cache, capsys):
    monkeypatch.setenv("KMEM_LM2_KEY", KEY)
    seen = [repr(lm2())]
    for status in (401, 403, 200):
        mock.script = [fails(status, 403, f"Incorrect key: {KEY}")]
        with pytest.raises(KmemError, match="40[13]") as error:
            ask(lm2(), numbered(1), "Asking")
        seen += traceback.format_exception(error.value)
    mock.script = [says(f"You sent {KEY}")]
    ask(lm2(), numbered(1), "Asking")
    seen += [*capsys.readouterr(), *(path.read_text() for path in cache.rglob("*.json"))]
    assert KEY not in "".join(seen)


def test_check_always_asks_and_names_the_problem(mock, lm2):
    mock.script = [None, "cut off", "unparsable", "quota"]
    check(lm2())
    check(lm2())
    for message in ("json_schema", "quota"):
        with pytest.raises(KmemError, match=message):
            check(lm2())
    with mock_server() as gone:
        pass
    with pytest.raises(KmemError, match="does not answer"):
        check(lm2(lm2_url=gone.url))


def test_moderation(mock, lm2):
    moderation = lm2("moderation")
    texts = [f"Story {i} {'fine' if i % 7 else FLAGGED}" for i in range(40)] * 2
    check(moderation)
    mock.script = [(200, {"results": [{"flagged": False}]})]
    for _ in range(2):
        assert moderate(moderation, texts).tolist() == [FLAGGED in text for text in texts]
    assert [len(request.body["input"]) for request in mock.requests] == [1, 32, 32, 8]
    assert moderate(moderation, []).shape == (0,)


def test_a_rate_limit_slows_a_run_which_finishes_and_shows_the_time_left(mock, lm2, capsys):
    """OpenAI's lowest tier allows 10,000 moderation tokens a minute. These texts take ten of the mock's minutes."""
    mock.answer = rate_limited(10_000, pace.MINUTE)
    texts = [f"Story {i} {'fine' if i % 7 else FLAGGED}".ljust(160, ".") for i in range(32 * 80)]
    assert moderate(lm2("moderation", concurrency=8), texts).tolist() == [FLAGGED in text for text in texts]
    assert 80 < len(mock.requests) < 500
    out, err = capsys.readouterr()
    assert "slowing down" in out
    assert re.search(r"/80 \[[\d:]+<[\d:]+", err)


def test_a_rate_limit_that_never_lifts_is_a_stop(mock, lm2, monkeypatch):
    monkeypatch.setattr(pace, "MINUTE", 0.02)
    mock.answer = lambda request: "rate limit"
    with pytest.raises(KmemError, match="rate limit that slowing down does not meet"):
        ask(lm2(concurrency=4), numbered(8), "Asking")


def test_a_stop_ends_the_wait_for_a_rate_limit(mock, lm2, monkeypatch):
    monkeypatch.setattr(pace, "MINUTE", 60)
    arrived = threading.Barrier(2, timeout=20)

    def answer(request):
        arrived.wait()
        if request.prompt == "Prompt 0":
            return *fails(429, "rate_limit_exceeded"), {"retry-after": "30"}
        threading.Event().wait(0.3)
        return "quota"

    mock.answer = answer
    with pytest.raises(KmemError, match="quota"):
        ask(lm2(concurrency=2), numbered(2), "Asking")
    assert len(mock.requests) == 2


@pytest.mark.parametrize("cut_off", [says(None, "length"), fails(400, None, "The model output limit was reached.")])
def test_a_model_that_reasons_is_given_the_room_that_it_needs(mock, lm2, cut_off):
    mock.answer = lambda request: cut_off if limits(mock)[-1] < 1000 else says("Done.", tokens=1040)
    assert ask(lm2(), numbered(3), "Asking") == ["Done."] * 3
    assert limits(mock) == [400, 4096, 2000, 2000]


def test_a_reply_outlasts_a_change_of_its_limit(mock, lm2):
    first = ask(lm2(reply_tokens=100), numbered(1), "Asking")
    assert ask(lm2(reply_tokens=9000), numbered(1), "Asking") == first
    assert limits(mock) == [100]


@pytest.mark.parametrize(
    "wording",  # of three releases of vLLM
    [
        "However, you requested {total} tokens ({prompt} in the messages, {limit} in the completion).",
        "'max_tokens' or 'max_completion_tokens' is too large: {limit}.",
        "However, you requested {limit} output tokens and your prompt contains at least {prompt} input tokens.",
    ],
)
def test_a_limit_that_overflows_the_context_is_not_blamed_on_the_prompt(mock, lm2, wording):
    def answer(request):
        prompt = len(request.prompt)
        limit = request.body.get("max_completion_tokens", 0)
        if prompt + limit > 300:
            said = wording.format(prompt=prompt, limit=limit, total=prompt + limit)
            return fails(400, 400, f"This model's maximum context length is 300 tokens. {said}")
        return says("Fits.")

    mock.answer = answer
    short, long = ask(lm2(), [Question("Short."), Question("Long. " * 99)], "Asking", spare=1)
    assert (short, long.reason) == ("Fits.", endpoint.TOO_LONG)


def test_ollama_is_asked_through_its_own_api(mock, lm2, machine):
    mock.front_page = (200, "Ollama is running")
    reply = {"message": {"content": '{"rules": [2]}'}, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 7}
    mock.script = [(200, reply)]
    assert ask(lm2(lm2_reasoning="none"), [Question("Which?", SCHEMA)], "Asking") == ['{"rules": [2]}']
    [request] = mock.requests
    assert (request.path, request.body["options"], request.body["format"]) == (
        "/api/chat",
        {"num_predict": 400},
        SCHEMA,
    )
    assert [request.body[name] for name in ("truncate", "shift", "think")] == [False] * 3
    assert machine.spent["tokens"] == 16
