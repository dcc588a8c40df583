"""`run.json` and the report, both assembled from the records that the notebooks saved."""

import json
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from kmem.backends.machine import Machine
from kmem.evaluation import intervals
from kmem.output.names import printed
from kmem.params import ASIDE, NOTEBOOKS, Params
from kmem.support.files import PACKAGE

LIBRARIES = ["kmem", "torch", "transformers", "peft", "accelerate", "bert-score", "rouge-score", "scikit-learn"]
TABLE_STYLE = (PACKAGE / "templates/tables.css").read_text(encoding="utf-8")


def summary(p: Params, machine: Machine, records: dict[str, dict]) -> dict[str, Any]:
    """The contents of `run.json`."""

    def merged(key: str) -> dict[str, Any]:
        return {name: value for record in records.values() for name, value in record[key].items()}

    return {
        "format": 1,
        "corpus": Path(p.corpus).name,
        "seconds": round(sum(merged("stages").values()), 1),
        "not_run": {},
        **json.loads(json.dumps(merged("facts")), parse_constant=lambda _: None),  # JSON has no NaN
        "notebooks": list(records),
        "parameters": p.model_dump(exclude=ASIDE) | {"precision": machine.precision},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        "model_revisions": merged("revisions"),
        "served_models": sorted({name for record in records.values() for name in record["served"]}),
        "hardware": machine.describe() | {"processes": p.processes},
    }


def _differences(run: dict[str, Any]) -> list[tuple[str, str, str]]:
    """(what, this run, the paper)."""
    p = run["parameters"]
    sizes = run.get("stories")
    corpus = {
        "koohii": "The public Kanji Koohii set: each kanji's ten most starred stories, 2005 to 2013. "
        "Its writers are more practised and more alike than the site's average.",
        "sample": "The bundled sample. Its stories are model-written, and say nothing of real learners.",
    }
    keyless = {
        "catalogue": "A stand-in: a fixed catalogue, with a large model's recorded labels on Koohii "
        "and a classifier elsewhere",
        "recorded": "A large model's recorded answers to an earlier run, on which LM1 was trained anew. "
        "EM+ uses the catalogue, a stand-in.",
    }
    scale = ", ".join(f"{count:,} {split}" for split, count in sizes.items()) if sizes else "Not yet counted"
    return [
        ("Corpus", corpus.get(run["corpus"], f"The file {run['corpus']}"), "148,411 Koohii stories, not released"),
        ("Stories", f"{scale}; scored on {p['evaluate_on']}", "8,991 train, 1,164 validation, 1,156 test"),
        ("LM1", f"{p['lm1']}, LoRA rank {p['lora_rank']}, {p['precision']}", "Llama-3.2-3B-Instruct, rank 128"),
        ("LM2", keyless.get(p["lm2"], p["lm2"]), "GPT-4o"),
        ("Judge", "A large model's recorded verdicts" if p["judge"] == "recorded" else p["judge"], "Prometheus"),
        ("Toxicity filter", p["moderation"], "OpenAI's moderation"),
        ("BERTScore", f"{p['bertscore']}, rescaled", "Not stated"),
    ]


def _verdict(run: dict[str, Any]) -> str:
    """On the paper's claim, that EM's BERTScore F1 is above SFT's."""
    if "claim" not in run:
        return "No verdict yet: notebook 4 has not finished."
    if run["learners"] < intervals.FEWEST:
        return "Too few learners to say whether EM beats SFT."
    if run["claim"]["low"] is None:
        return "No verdict: the difference between EM and SFT has no interval."
    if run["claim"]["low"] > 0:
        return "EM beats SFT in this run, as it does in the paper."
    if run["claim"]["high"] < 0:
        return "EM scores below SFT in this run, unlike in the paper."
    return "This run cannot tell EM from SFT."


def page(run: dict[str, Any], records: dict[str, dict]) -> str:
    sections = {name: title for name, title in NOTEBOOKS.items() if title}
    jinja = Environment(autoescape=True, undefined=StrictUndefined)
    jinja.filters["printed"] = printed
    return jinja.from_string((PACKAGE / "templates/report.html").read_text(encoding="utf-8")).render(
        run=run,
        style=TABLE_STYLE,
        verdict=_verdict(run),
        no_interval=intervals.NO_INTERVAL,
        differences=_differences(run),
        sections=[(name, title, records[name]["items"]) for name, title in sections.items() if name in records],
        unfinished=[title for name, title in sections.items() if name not in records],
    )


def in_notebook(tables: str) -> str:
    # JupyterLab sets cells right, and drops the style sheet of a notebook that was run elsewhere.
    tables = re.sub('<div(?! class="number")', '<div style="text-align: left"', tables)
    return f'<style>{TABLE_STYLE}</style><div class="kmem tex2jax_ignore mathjax_ignore">{tables}</div>'
