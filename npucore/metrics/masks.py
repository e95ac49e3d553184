"""Compare two masks."""

import numpy as np

from npucore.contracts.tensors import Array, looks_channels_last


def classes_in(scores: Array, threshold: float) -> Array:
    """Return the best channel of each pixel, or else whether each score passes `threshold`."""
    if scores.ndim == 4:
        channels = -1 if looks_channels_last(scores.shape) else 1
        if scores.shape[channels] > 1:
            return np.asarray(scores.argmax(channels))
    return scores > threshold


def threshold_for(scores: Array) -> float:
    """Return the score above which a pixel is set: 0.5 for probabilities, and 0 for logits."""
    return 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0.0


def as_masks(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Return the class of each pixel on both sides. Labels may be classes beside scores."""
    is_labels = expected.dtype.kind != "f"
    threshold = threshold_for(actual.round(1) if is_labels else expected)
    wanted = expected if is_labels else classes_in(expected, threshold)
    got = classes_in(actual, threshold) if actual.dtype.kind == "f" else actual
    return wanted.reshape(got.shape), got


def intersection_over_union(expected: Array, actual: Array) -> float | None:
    """Return the mean percentage over the classes but 0, or None if both masks are empty."""
    wanted, got = as_masks(expected, actual)
    pairs = ((wanted == one, got == one) for one in np.union1d(wanted, got) if one)
    shares = [np.count_nonzero(a & b) / np.count_nonzero(a | b) for a, b in pairs]
    return 100 * float(np.mean(shares)) if shares else None
