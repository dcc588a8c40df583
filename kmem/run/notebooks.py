"""A notebook's place in a run: its parameters coming in, and its tables and figures going out.

Each notebook that finishes leaves a record in the run's `.parts` folder. `run.json` and the report are made
from those records alone, and records of any other parameters are removed, so runs never mix.
"""

import base64
import html
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock
from IPython import get_ipython
from IPython.display import HTML, Image, display

from kmem.backends import calls, hub
from kmem.output import render, report
from kmem.params import Params
from kmem.run import settings
from kmem.support import store
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLE_MARK = "From the model-written sample, not from real learners"

_started = False


@dataclass
class Run:
    p: Params
    folder: Path
    notebook: str
    fingerprint: str
    items: dict[str, dict[str, Any]] = field(default_factory=dict)  # by title, so a cell can be run again
    files: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)

    @contextmanager
    def _holding_folder(self) -> Iterator[None]:
        with FileLock(self.folder / ".parts/lock"):
            if (self.folder / ".parts/fingerprint").read_text() != self.fingerprint:
                raise KmemError(f"Another run has taken over {self.folder}. Run this notebook again.")
            yield

    def _write(self, name: str, content: str | bytes) -> None:
        with self._holding_folder():
            store.write(self.folder / ".parts/written" / name, "")  # so that `claim` knows it for kmem's
            store.write(self.folder / name, content)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.p.corpus != "sample":
            return table
        notes = table.note if "note" in table else pd.Series("", table.index)
        return table.assign(note=(notes + "; " + SAMPLE_MARK).str.removeprefix("; "))

    def show(self, table: pd.DataFrame, title: str = "", credit: bool = True) -> str:
        """Display a table without saving it. On Koohii its learners are credited."""
        body = render.html(table, credit and self.p.corpus == "koohii")
        mark = f'<p class="note">{SAMPLE_MARK}.</p>' if self.p.corpus == "sample" and credit else ""
        heading = f"<h4>{render.inert(title)}</h4>" if title else ""
        style = f"<style>{report.TABLE_STYLE}</style>"
        display(HTML(f'{style}<div class="kmem tex2jax_ignore mathjax_ignore">{heading}{body}{mark}</div>'))
        return body + mark

    def table(self, name: str, table: pd.DataFrame, title: str, caption: str = "", fold: bool = False) -> None:
        """Display a table, and save it for `tables/` and the report. Tables of one name share a file."""
        self.items[title] = {"title": title, "caption": caption, "html": self.show(table, title), "fold": fold}
        parts = self.files.setdefault(name, {})
        parts[title] = table
        whole, credit = self._marked(pd.concat(parts.values())), self.p.corpus == "koohii"
        self._write(f"tables/{name}.csv", render.csv(whole, credit))
        self._write(f"tables/{name}.tex", "\n".join(render.tex(self._marked(t), k, credit) for k, t in parts.items()))

    def figure(self, name: str, figure: "Figure", title: str, caption: str = "") -> None:
        """Display a figure, and save it for `figures/` and the report."""
        from kmem.output import figures

        if self.p.corpus == "sample":
            figure.supxlabel(SAMPLE_MARK, fontsize=9, color="#a33")
        png = figures.png(figure)
        self._write(f"figures/{name}.png", png)
        self._write(f"figures/{name}.pdf", figures.pdf(figure))
        source, width = base64.b64encode(png).decode(), round(figure.get_figwidth() * 85)
        image = f'<img alt="{html.escape(title)}" width="{width}" src="data:image/png;base64,{source}">'
        self.items[title] = {"title": title, "caption": caption, "html": image, "fold": False}
        display(Image(png, width=width, alt=title))

    def finish(self, **facts: Any) -> None:
        """Record that this notebook reached its end, then write `run.json` and the report anew."""
        record = {
            "items": list(self.items.values()),
            "facts": facts,
            "stages": store.used,
            "models": hub.located,
            "served": sorted(calls.served),
        }
        with self._holding_folder():
            store.write(self.folder / ".parts" / f"{self.notebook}.json", json.dumps(record))
            finished = sorted(self.folder.glob(".parts/0*.json"))
            records = {path.stem: json.loads(path.read_bytes()) for path in finished}
            summary = report.summary(self.p, records)
            store.write(self.folder / "run.json", json.dumps(summary, indent=1, ensure_ascii=False))
            store.write(self.folder / "report.html", report.page(summary, records))
        print(f"{self.notebook}: computed {len(store.computed)} stages, and used {len(store.used)} in all.")


def claim(folder: Path, fingerprint: str) -> None:
    """Make `folder` this run's. Only files that kmem wrote for other parameters are removed."""
    parts = folder / ".parts"
    parts.mkdir(parents=True, exist_ok=True)
    with FileLock(parts / "lock"):
        if (parts / "fingerprint").exists() and (parts / "fingerprint").read_text() != fingerprint:
            marks = list(parts.glob("written/*/*"))
            outputs = [folder / mark.relative_to(parts / "written") for mark in marks]
            outputs += [folder / "report.html", folder / "run.json"]
            for path in (*outputs, *parts.glob("0*.json"), *marks):
                path.unlink(missing_ok=True)
        store.write(parts / "fingerprint", fingerprint)


def _given(namespace: dict[str, Any]) -> dict[str, Any]:
    """The notebook's parameters. On a fresh kernel every plain value is one, so a misspelt name is caught."""
    hidden = getattr(get_ipython(), "user_ns_hidden", {})
    plain = str | int | float | list | tuple | dict | None
    return {
        name: value
        for name, value in namespace.items()
        if name in Params.model_fields
        or (not _started and isinstance(value, plain) and name not in hidden and not re.match("_|PAPERMILL", name))
    }


def start(notebook: str, namespace: dict[str, Any]) -> Run:
    """Begin a notebook: check its parameters and all that they need, and open the run's folder."""
    global _started
    p, _started = settings.parameters(_given(namespace)), True
    settings.use(p)
    run = Run(p, settings.folder(p), notebook, settings.fingerprint(p))
    if os.environ.get("KMEM_CHECKED") != run.fingerprint:  # `kmem run` checks once for all its notebooks
        from kmem.run import preflight

        preflight.check(p)
    claim(run.folder, run.fingerprint)
    return run
