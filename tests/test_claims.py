import numpy as np
import pandas as pd
import pytest

from kmem.beyond import claims
from kmem.evaluation import intervals


def judged(*scores):
    return claims.judge(pd.DataFrame(scores, columns=intervals.COLUMNS[:5]))


@pytest.mark.parametrize(
    ("score", "verdict"),
    [
        (("EM+ minus SFT", "bertscore_f1", 0.06, 0.01, 0.1), "met"),
        (("EM+ minus SFT", "bertscore_f1", 0.06, -0.01, 0.1), "not met"),
        (("EM+ minus SFT", "bertscore_f1", 0.04, 0.03, 0.05), "not met"),
        (("EM+ minus SFT", "bertscore_f1", 0.06, np.nan, np.nan), "no verdict"),
        (("EM+ minus SFT", "bertscore_f1", -0.06, np.nan, np.nan), "no verdict"),
        (("EM+ minus SFT", "bertscore_f1", np.nan, np.nan, np.nan), "not measured"),
        (("EM minus SFT", "loss", -0.2, -0.3, -0.1), "met"),
        (("EM minus SFT", "loss", -0.2, -0.3, 0.1), "not met"),
        (("EM minus SFT", "loss", 0.2, 0.1, 0.3), "not met"),
        (("EM+", "keyword_coverage", 1, np.nan, np.nan), "met"),
        (("EM+", "keyword_coverage", 0.9, np.nan, np.nan), "not met"),
    ],
)
def test_a_claim_needs_its_bar_and_an_interval_clear_of_zero(score, verdict):
    another = (score[0], "diversity", 0.5, 0.4, 0.6)
    assert judged(score, another).set_index(["comparison", "measure"]).verdict[score[:2]] == verdict


def test_two_learners_give_no_verdict_and_say_why():
    gain = intervals.estimate(["a", "b"], np.array([[0.2, 1], [0.3, 1]]), None, 200, 0)
    table = judged(*((row, metric, *gain) for _, row, metric, _, _ in claims.BARS))
    assert set(table.verdict) == {"no verdict"} and table.note.str.contains("6 or more learners").all()


def test_a_claim_whose_row_is_missing_stays_in_the_table():
    table = judged()
    assert len(table) == len(claims.BARS) and set(table.verdict) == {"not measured"}
    assert claims.findings(table)[0] == "“EM beats SFT”: 2 targets not measured."


def test_findings_count_only_what_was_decided():
    table = judged(
        ("EM+ minus SFT", "bertscore_f1", 0.06, 0.01, 0.1),
        ("EM+ minus template", "bertscore_f1", 0.06, np.nan, np.nan),
        ("EM+ minus SFT", "rouge1", -0.01, np.nan, np.nan),
    )
    assert claims.findings(table)[2] == (
        f"“Decoding helps”: 1 of 2 targets met; no verdict on 1 target ({intervals.NO_INTERVAL}); "
        "2 targets not measured. EM+'s F1 minus SFT's is 0.060 (0.010 to 0.100); the target is 0.05 or more."
    )
