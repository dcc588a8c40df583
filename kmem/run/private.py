"""Showing a learner's own words in a notebook without saving them in it, since notebooks get shared."""

from collections.abc import Callable

import ipywidgets
import pandas as pd
from IPython import get_ipython
from IPython.display import display

from kmem.output import render, report
from kmem.run.notebooks import Run


def live(make: Callable[[], ipywidgets.Widget]) -> None:
    """Show a widget to a person at the keyboard. JupyterLab saves none of its contents, but papermill would."""
    request = getattr(get_ipython(), "parent_header", {})
    if request.get("content", {}).get("allow_stdin"):
        view = make()._repr_mimebundle_() | {"text/plain": "Run this cell to see it."}  # its repr would be saved
        display(view, raw=True)
    else:
        print("This is shown only when the notebook is run in JupyterLab, so that your stories are not saved in it.")


def table(run: Run, stories: pd.DataFrame) -> None:
    if run.p.my_stories:
        live(lambda: ipywidgets.HTML(report.in_notebook(render.html(stories, credit=False))))
    else:
        run.show(stories, ours=False)
