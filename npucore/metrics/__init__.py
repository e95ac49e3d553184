"""This package measures fidelity to the reference, and task metrics with their intervals."""

TASK_METRICS = {
    "top1": "classification",
    "top5": "classification",
    "map": "detection",
    "map50": "detection",
    "miou": "segmentation",
}
"""The metrics that need labels, and the task of each."""
FIDELITY_METRICS = ("sqnr_db", "cosine", "embedding_cosine", "worst_slice_sqnr_db")
