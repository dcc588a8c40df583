"""The paper's evaluation: its writers, metrics, judge, compliance and clusters, with intervals."""
