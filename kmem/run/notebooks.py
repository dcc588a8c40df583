"""A notebook's place in a run: its parameters and fitted models coming in, and its tables and figures going out.

Each notebook that finishes leaves a record in the run's `.parts` folder. `run.json` and the report are made
from those records alone.
"""

import base64
import html
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import HTML, Image, display

from kmem import saving
from kmem.backends.machine import Machine
from kmem.model import Model
from kmem.output import render, report
from kmem.params import Params
from kmem.run import cells, models, settings
from kmem.run.folder import Folder, of_run
from kmem.support import files
from kmem.support.errors import KmemError

if TYPE_CHECKING:
    from kmem.output.figures import Plot

SAMPLE_MARK = "From the model-written sample, not from real learners"
RESERVED = ["report.html", "run.json"] + [
    f"{folder}/{name}" for folder in models.FOLDERS.values() for name in (saving.RECORD, *saving.NAMES.values())
]


@dataclass
class Run:
    p: Params
    machine: Machine
    folder: Folder
    notebook: str
    items: dict[str, dict[str, Any]] = field(default_factory=dict)  # by title, so a cell can be run again
    tables: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    models_used: set[str] = field(default_factory=set)

    def write(self, name: str, content: str | bytes) -> None:
        self.folder.write(name, content)
        self.written.add(name)

    def _records(self) -> dict[str, dict]:
        records = {}
        for path in sorted(self.folder.parts.glob("0*.json")):
            with suppress(ValueError):  # a damaged record leaves its notebook to be run again
                records[path.stem] = json.loads(path.read_bytes())
        return records

    def keep(self, model: Model) -> None:
        """Save a model for the other notebooks. What they made from a different one is set aside with that."""
        new = {f"{models.FOLDERS[model.name]}/{name}": content for name, content in saving.contents(model).items()}
        record = f"{models.FOLDERS[model.name]}/{saving.RECORD}"
        with self.folder.held():
            if (self.folder.path / record).exists() and (self.folder.path / record).read_bytes() != new[record]:
                outdated = [*new, "report.html", "run.json"]
                for notebook, done in self._records().items():
                    if model.name in done["models_used"] and notebook != self.notebook:
                        outdated += [*done["written"], f".parts/{notebook}.json", f"notebooks/{notebook}.ipynb"]
                self.folder.set_aside(outdated, f"Another {model.name} model, with what was made from it,")
            for name, content in new.items():
                self.folder.write(name, content)

    def model(self, name: str) -> Model:
        """The run's `EM` or `EM+`, as a notebook kept it. If none has yet, it is fitted now."""
        folder = self.folder.path / models.FOLDERS[name]
        try:
            saving.read_record(folder)
        except KmemError:
            self.keep(models.fitted(name, self.p, self.machine))
        self.models_used.add(name)
        return saving.load(folder, self.machine, models.KINDS)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.p.corpus != "sample":
            return table
        notes = table.note if "note" in table else pd.Series("", table.index)
        return table.assign(note=(notes + "; " + SAMPLE_MARK).str.removeprefix("; "))

    def show(self, table: pd.DataFrame, title: str = "", ours: bool = True) -> str:
        """Display a table without saving it. If it is `ours`, made from the run's corpus, that is credited."""
        body = render.html(table, ours and self.p.corpus == "koohii")
        mark = f'<p class="note">{SAMPLE_MARK}.</p>' if ours and self.p.corpus == "sample" else ""
        heading = f"<h4>{render.inert(title)}</h4>" if title else ""
        display(HTML(report.in_notebook(heading + body + mark)))
        return body + mark

    def table(
        self, name: str, table: pd.DataFrame, title: str, caption: str = "", fold: bool = False, ours: bool = True
    ) -> None:
        """Display a table, and save it for `tables/` and the report. Tables of one name share a file."""
        self.items[title] = {"title": title, "caption": caption, "html": self.show(table, title, ours), "fold": fold}
        parts = self.tables.setdefault(name, {})
        parts[title] = table
        credit = ours and self.p.corpus == "koohii"
        whole = pd.concat(parts.values())
        self.write(f"tables/{name}.csv", render.csv(self._marked(whole) if ours else whole, credit))
        mark = " (model-written sample)" if ours and self.p.corpus == "sample" else ""
        labels = [name, *(f"{name}_{n}" for n in range(2, len(parts) + 1))]
        floats = [render.tex(parts[heading], heading + mark, label, credit) for heading, label in zip(parts, labels)]
        self.write(f"tables/{name}.tex", "\n".join(floats))

    def data(self, name: str, table: pd.DataFrame) -> None:
        """Save a table that is too long to show, as a CSV file alone."""
        self.write(f"tables/{name}.csv", render.csv(self._marked(table), self.p.corpus == "koohii"))

    def figure(self, name: str, plot: "Plot", title: str, caption: str = "") -> None:
        """Display a figure, and save it for `figures/` and the report, with the numbers that it plots."""
        from kmem.output import figures

        if self.p.corpus == "sample":
            plot.figure.supxlabel(SAMPLE_MARK, fontsize=9, color="#a33")
        png = figures.png(plot)
        self.write(f"figures/{name}.png", png)
        self.write(f"figures/{name}.pdf", figures.pdf(plot))
        if plot.numbers is not None:
            self.write(f"figures/{name}.csv", render.csv(self._marked(plot.numbers), credit=False))
        source = base64.b64encode(png).decode()
        width = round(plot.figure.get_figwidth() * 85)
        image = f'<img alt="{html.escape(title)}" width="{width}" src="data:image/png;base64,{source}">'
        self.items[title] = {"title": title, "caption": caption, "html": image, "fold": False}
        display(Image(png, width=width, alt=title))

    def finish(self, **facts: Any) -> None:
        """Record that this notebook reached its end, then write `run.json` and the report anew."""
        store = self.machine.store
        record = {
            "items": list(self.items.values()),
            "facts": facts,
            "written": sorted(self.written),
            "models_used": sorted(self.models_used),
            "stages": store.seconds,
            "revisions": self.machine.revisions,
            "served": sorted(self.machine.served),
        }
        with self.folder.held():
            files.write(self.folder.parts / f"{self.notebook}.json", json.dumps(record))
            records = self._records()
            summary = report.summary(self.p, self.machine, records)
            self.folder.write("run.json", json.dumps(summary, indent=1, ensure_ascii=False))
            self.folder.write("report.html", report.page(summary, records))
        stages = f"computed {len(store.computed)} stages, and used {len(store.seconds)} in all"
        print(f"{self.notebook}: {stages}. Its results are in {os.path.relpath(self.folder.path)}.")


def start(notebook: str, namespace: dict[str, Any]) -> Run:
    """Begin a notebook: check its parameters and all that they need, and open the run's folder."""
    p = settings.with_corpus(settings.resolve(cells.parameters(namespace)))
    run = Run(p, Machine.from_params(p), of_run(p), notebook)
    if os.environ.get("KMEM_CHECKED") != run.folder.fingerprint:  # `kmem run` checks once for all its notebooks
        from kmem.run import preflight

        preflight.check(p, Machine.from_params(p))
    run.folder.claim(RESERVED)
    return run
