import numpy as np
import pandas as pd
import pytest

from kmem.beyond import claims
from kmem.evaluation import intervals


def judged(*scores):
    table = pd.DataFrame(scores, columns=intervals.COLUMNS[:5])
    return claims.judge(table, table.assign(value=table.value / 2))


KNOWS = "EM+ with history minus SFT, knowing 3 or more"


@pytest.mark.parametrize(
    ("score", "verdict"),
    [
        (("EM+ minus SFT", "bertscore_f1", 0.06, 0.01, 0.1), "met"),
        (("EM+ minus SFT", "bertscore_f1", 0.06, -0.01, 0.1), "not met"),
        (("EM+ minus SFT", "bertscore_f1", 0.04, 0.03, 0.05), "not met"),
        (("EM+ minus SFT", "bertscore_f1", 0.06, np.nan, np.nan), "no verdict"),
        (("EM+ minus SFT", "bertscore_f1", np.nan, np.nan, np.nan), "not measured"),
        ((KNOWS, "loss", -0.2, -0.3, -0.05), "met"),
        ((KNOWS, "loss", -0.2, -0.3, 0.1), "not met"),
        ((KNOWS, "loss", -0.08, -0.09, -0.07), "not met"),
        (("EM+", "win_rate", 0.75, 0.55, 0.9), "met"),
        (("EM+", "win_rate", 0.75, 0.45, 0.9), "not met"),
    ],
)
def test_a_claim_needs_its_bar_and_an_interval_clear_of_no_effect(score, verdict):
    assert judged(score).set_index(["comparison", "measure"]).verdict[score[:2]] == verdict


def test_two_learners_give_no_verdict_and_say_why():
    gain = intervals.estimate(["a", "b"], np.array([[0.2, 1], [0.3, 1]]), None, 200, 0)
    table = judged(*((target.row, target.metric, *gain) for target in claims.TARGETS))
    assert set(table.verdict) == {"no verdict"} and table.note.str.contains("6 or more learners").all()


def test_findings_count_each_verdict_and_give_the_first_figure():
    table = judged(("EM+ minus SFT", "bertscore_f1", 0.06, 0.01, 0.1))
    assert len(table) == len(claims.TARGETS) and table["median"][0] == 0.03
    assert claims.findings(table)[:2] == [
        "“It writes better”: of its targets, 1 met, 1 not measured. "
        "At a cold start, EM+'s BERTScore F1 minus SFT's is 0.060 (0.010 to 0.100); the target is 0.05 or more.",
        "“It knows the learner”: of its targets, 2 not measured.",
    ]
