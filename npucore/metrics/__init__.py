"""Measure fidelity to the reference, and task metrics with their intervals."""

from typing import NamedTuple


class Figure(NamedTuple):
    """A task's own measure of an output, with the limits that hold where no gate does."""

    title: str
    decimals: int
    limit: float
    """The limit against the float model."""
    most_drop: float
    """The most that a row may lose to the float model, against labels."""
    is_error: bool = False
    """True if less is better."""


FIGURES = {
    "keypoint_error": Figure("Keypoint error %", 2, 1.0, 0.25, is_error=True),
    "angle_error": Figure("Angle error °", 2, 2.0, 0.5, is_error=True),
    "mask_iou": Figure("Mask IoU %", 1, 95.0, 1.0),
    "psnr_db": Figure("PSNR dB", 1, 35.0, 0.5),
    "ssim": Figure("SSIM", 4, 0.95, 0.01),
    "si_sdr_db": Figure("SI-SDR dB", 1, 25.0, 0.5),
    "rank_correlation": Figure("Rank correlation", 4, 0.99, 0.01),
}
TASK_METRICS = {
    "top1": "classification",
    "top5": "classification",
    "map": "detection",
    "map50": "detection",
    "miou": "segmentation",
    "cer": "transcription",
    "perplexity": "language",
}
"""The metrics that need labels, and the task of each. A text is its own labels."""
FIDELITY_METRICS = ("sqnr_db", "cosine", "embedding_cosine", "worst_slice_sqnr_db")
AGREEMENT_METRICS = {
    "top1_agreement": "Same top-1",
    "detection_agreement": "Same boxes",
    "decision_agreement": "Same decisions",
    "equal_values": "Equal values",
    "character_agreement": "Same characters",
    "next_token_agreement": "Same next token",
}
"""The percentages of results that equal the reference's, and the title of each."""
AGREEMENT_SUBJECTS = {
    "top1_agreement": "best classes",
    "detection_agreement": "boxes",
    "character_agreement": "characters",
}
"""The agreements that can decide a task's verdict, and what each one counts."""
GOOD_SQNR_DB = 25.0
"""Without gates, a row is held to this on every output."""
KL_DIVERGENCE = "kl_divergence"
DECODE_KL_DIVERGENCE = "decode_kl_divergence"
GOOD_KL_DIVERGENCE = 0.05
"""Without gates, a language model is held to this instead, in nats for each token."""
METRIC_TITLES = {
    "top1": "Top-1",
    "top5": "Top-5",
    "map": "mAP",
    "map50": "AP50",
    "miou": "mIoU",
    "cer": "CER",
    "perplexity": "Perplexity",
    KL_DIVERGENCE: "KL divergence",
}
