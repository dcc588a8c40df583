import numpy as np
import pandas as pd
import pytest

from kmem.evaluation import intervals
from kmem.evaluation.clustering import Clusters
from kmem.output import figures
from kmem.traits import Traits

SCORES = pd.DataFrame(
    [
        ("EM", "rouge1", 0.3, 0.2, 0.4, 0.25, ""),
        ("EM", "loss", 2.0, np.nan, np.nan, np.nan, ""),
        ("SFT", "rouge1", 0.1, -0.1, 0.15, np.nan, ""),
        ("SFT", "diversity", 0.9, 0.8, 1.0, np.nan, ""),
    ],
    columns=intervals.COLUMNS,
)


def clusters(points):
    points = pd.DataFrame(points, [f"m{n}" for n in range(len(points))], dtype=float)
    return Clusters(points, pd.Series(1, points.index), pd.Series([5.0, 3.0], [1, 2]))


def dots(ax):
    """Each round mark as (x, the row that it stands beside, whether it is hollow)."""
    rows = [label.get_text() for label in ax.figure.axes[0].get_yticklabels()]
    lines = [line for line in ax.lines if line.get_marker() == "o"]
    return {(x, rows[round(y)], line.get_mfc() == "white") for line in lines for x, y in line.get_xydata() if x == x}


def test_figures_do_not_read_text_as_mathematics():
    plot = figures.by_rule(np.arange(2.0), [r"$\nonsense{$", "休"], "x", marked=1)
    assert figures.png(plot).startswith(b"\x89PNG") and figures.pdf(plot).startswith(b"%PDF")
    assert r"1. $\nonsense{$" in [label.get_text() for label in plot.figure.axes[0].get_yticklabels()]
    assert plot.numbers[["rule", "value", "marked"]].to_numpy().tolist() == [[1, 0, False], [2, 1, True]]


def test_activity_counts_every_learner_in_the_bar_that_is_drawn():
    plot = figures.activity(pd.DataFrame({"learner": ["a"] * 120 + ["b", "c"], "kanji": ["休", "林"] * 61}))
    bars = plot.numbers[plot.numbers.per == "learner"]
    assert [bar.get_height() for bar in plot.figure.axes[0].patches] == bars["count"].tolist()
    assert bars[bars["count"] > 0].iloc[:, 1:].to_numpy().tolist() == [[1, 4, 2], [117, 120, 1]]


def test_curves_and_heatmaps_give_their_numbers():
    assert figures.losses({"EM": [3.0, 2.0]}).numbers.to_numpy().tolist() == [["EM", 0, 3], ["EM", 1, 2]]
    assert figures.bic({"kanji": clusters([[0]])}).numbers.to_numpy().tolist() == [["kanji", 1, 5], ["kanji", 2, 3]]
    traits = Traits(pd.DataFrame([[1.0, -1]], ["ann"]), pd.DataFrame([[2.0, -3]], ["休"]), np.ones(2))
    numbers = figures.heatmaps(traits, pd.DataFrame({"kanji": ["林"]}), 0.5).numbers
    assert numbers.value.tolist() == [2, -3, 1, -1, 1, 0] and numbers.iloc[3].tolist() == ["h", "ann", 2, -1]


@pytest.mark.parametrize(
    "points", [[[1, 2]], [[1, 2], [1, 2]], [[0, 0], [3, 4]], [[0], [1], [5]], [[0, 0, 1], [3, 4, 1], [9, 0, 1]]]
)
def test_pca_keeps_the_distances_of_points_in_a_plane(points):
    def distances(x):
        return np.linalg.norm(np.array(x)[:, None] - np.array(x), axis=2)

    plot = figures.pca(clusters(points))
    assert distances(plot.numbers[["x", "y"]]) == pytest.approx(distances(points))
    assert (plot.figure.axes[0].collections[0].get_offsets() == plot.numbers[["x", "y"]].to_numpy()).all()


def test_gains_draw_what_there_is_and_say_what_is_missing():
    plot = figures.gains(SCORES, ["rouge1", "loss", "luar_mud"])
    rouge, loss, luar = plot.figure.axes
    assert dots(rouge) == {(0.3, "EM", False), (0.1, "SFT", False)} and dots(loss) == {(2, "EM", True)}
    assert luar.get_xlabel() == "LUAR MUD" and [text.get_text() for text in luar.texts] == ["not measured"]
    assert plot.numbers.value.tolist() == [0.3, 2, 0.1]
    assert figures.gains(SCORES[:0], ["loss"]).numbers.empty


def test_a_comparison_has_a_colour_for_each_run():
    runs = pd.concat({"_one": SCORES, "two": SCORES[:1].assign(value=0.35)}, names=["run"]).reset_index("run")
    plot = figures.comparison(runs, ["rouge1", "loss"])
    rouge, [legend] = plot.figure.axes[0], plot.figure.legends
    assert dots(rouge) == {(0.3, "EM", False), (0.1, "SFT", False), (0.35, "EM", False)}
    run_of = {key.get_color(): name.get_text() for key, name in zip(legend.legend_handles, legend.texts)}
    drawn = {x: run_of[line.get_color()] for line in rouge.lines for x in line.get_xdata()}
    assert drawn == {0.3: "_one", 0.1: "_one", 0.35: "two"} and len(plot.numbers) == 4


def test_the_share_figure_starts_at_nothing_known_and_names_each_share():
    values = {"saved_by_stories": 4, "saved_by_labels": 1, "saved_by_rules": 0.4, "share_by_rules": 0.1}
    scores = pd.DataFrame({"row": "knowing 3", "metric": list(values), "value": values.values(), "low": 0, "high": 5})
    [ax] = figures.share(scores).figure.axes
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 0], [3, y]] for y in (4, 1, 0.4)]
    assert [text.get_text() for text in ax.texts] == ["10%"]


def test_leanings_give_their_numbers_and_none_of_the_learners_stories():
    style = pd.DataFrame({"rule": ["Rhyme."], "you": 0.5, "low": 0.25, "high": 0.75, "population": 0.1})
    assert figures.leanings(style.assign(your_example="mine")).numbers.equals(style)
