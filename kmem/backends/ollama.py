"""Chat through Ollama's own API.

Its OpenAI-compatible one ignores `max_completion_tokens`, and cuts a long prompt short with no way to forbid it.
"""

from typing import Any

GREETING = "Ollama is running"  # its front page


def request(body: dict[str, Any]) -> dict[str, Any]:
    """An OpenAI chat request, in Ollama's form."""
    native = {"model": body["model"], "messages": body["messages"], "stream": False, "truncate": False, "shift": False}
    names = {"max_completion_tokens": "num_predict", "temperature": "temperature"}
    native["options"] = {option: body[name] for name, option in names.items() if name in body}
    if "response_format" in body:
        native["format"] = body["response_format"]["json_schema"]["schema"]
    if "reasoning_effort" in body:
        native["think"] = False if body["reasoning_effort"] == "none" else body["reasoning_effort"]
    return native


def response(native: dict[str, Any]) -> dict[str, Any]:
    """Ollama's chat response, in OpenAI's form."""
    written = native.get("eval_count", 0)
    return {
        "model": native.get("model"),
        "choices": [{"message": native.get("message"), "finish_reason": native.get("done_reason")}],
        "usage": {"completion_tokens": written, "total_tokens": native.get("prompt_eval_count", 0) + written},
    }
