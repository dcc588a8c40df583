"""What each metric is called in print. CSV files keep the ids."""

METRICS = {
    "bertscore_p": "BERTScore P",
    "bertscore_r": "BERTScore R",
    "bertscore_f1": "BERTScore F1",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "length_ratio": "Length",
    "luar_crud": "LUAR CRUD",
    "luar_mud": "LUAR MUD",
    "win_rate": "Win rate",
    "ngram_win_rate": "N-gram win rate",
    "hidden_found": "Hidden styles found",
    "given_kept": "Given styles kept",
    "auc_before": "AUC before",
    "auc_after": "AUC after",
    "auc_gain": "AUC gain",
}


def printed(name: object) -> str:
    """A metric's or a column's name. One that is not listed is spelt as words, and a symbol such as h is left alone."""
    words = METRICS.get(str(name), str(name).replace("_", " "))
    return words if len(words) == 1 else words[:1].upper() + words[1:]
