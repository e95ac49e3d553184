"""Measure an output in its task's own terms: against float, or against labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import Array
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.metrics.images import as_planes, peak_of, ssim
from npucore.metrics.keypoints import as_points, keypoint_error, values_per_point
from npucore.metrics.masks import intersection_over_union

_MOST_RANKED = 1 << 18
_MOST_EMBEDDINGS = 256


class Figures(Protocol):
    """Accumulates the figures of one output."""

    def add(self, expected: Array, actual: Array) -> None:
        """Count one inference."""

    def results(self) -> dict[str, float]:
        """Return the figures that the inferences so far allow."""


@dataclass
class _Mean:
    name: str
    measure: Callable[[Array, Array], float | None]
    total: float = 0.0
    count: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        if (value := self.measure(expected, actual)) is not None:
            self.total, self.count = self.total + value, self.count + 1

    def results(self) -> dict[str, float]:
        return {self.name: self.total / self.count} if self.count else {}


class _Keypoints(_Mean):
    def __init__(self) -> None:
        super().__init__("keypoint_error", self._error)
        self._width = 0

    def _error(self, expected: Array, actual: Array) -> float | None:
        self._width = self._width or values_per_point(expected)
        return keypoint_error(as_points(expected, self._width), as_points(actual, self._width))


class _Image:
    def __init__(self) -> None:
        self._peak = self._noise = 0.0
        self._values = 0
        self._similarities: list[float] = []

    def add(self, expected: Array, actual: Array) -> None:
        self._peak = max(self._peak, peak_of(expected))
        self._noise += squared_error(expected, actual)
        self._values += expected.size
        self._similarities.append(ssim(as_planes(expected), as_planes(actual), self._peak))

    def results(self) -> dict[str, float]:
        psnr = sqnr_db(self._peak**2 * self._values, self._noise)
        return {"psnr_db": psnr, "ssim": float(np.mean(self._similarities))}


class _Sound:
    """The steps of all samples are one signal, so that silence does not count as a failure."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)

    def add(self, expected: Array, actual: Array) -> None:
        wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        self._sums += wanted @ wanted, wanted @ got, got @ got

    def results(self) -> dict[str, float]:
        signal, product, total = map(float, self._sums)
        explained = product**2 / signal if signal else 0.0
        is_silenced = signal > 0 and not total
        return {"si_sdr_db": sqnr_db(explained, 1 if is_silenced else max(total - explained, 0))}


class _Ranks:
    """Ranks scores over all samples, and embeddings by how alike each pair of samples is."""

    def __init__(self, *, in_pairs: bool) -> None:
        self._in_pairs = in_pairs
        self._rows: list[Array] = []
        self._values = 0

    def add(self, expected: Array, actual: Array) -> None:
        both = np.stack([expected, actual]).astype(np.float64)
        if self._in_pairs and len(self._rows) < _MOST_EMBEDDINGS:
            self._rows.append(both.reshape(2, -1, *both.shape[1:][-1:] or [1]).mean(1))
        elif not self._in_pairs and self._values < _MOST_RANKED:
            self._rows.append(both.reshape(2, -1))
            self._values += expected.size

    def results(self) -> dict[str, float]:
        from scipy.stats import rankdata  # SciPy is slow to import.

        if self._in_pairs:
            vectors = np.stack(self._rows, 1)
            vectors /= np.linalg.norm(vectors, axis=2, keepdims=True) + 1e-30
            both = (vectors @ vectors.swapaxes(1, 2))[:, *np.triu_indices(len(self._rows), 1)]
        else:
            both = np.concatenate(self._rows, 1)
        ranks = rankdata(both[:, np.isfinite(both).all(0)], axis=1)
        if ranks.shape[1] < 3 or not ranks[0].std():
            return {}
        return {"rank_correlation": float(np.corrcoef(ranks)[0, 1]) if ranks[1].std() else 0.0}


FIGURES_BY_TASK: Mapping[OutputTask, Callable[[], Figures]] = {
    "keypoints": _Keypoints,
    "mask": lambda: _Mean("mask_iou", intersection_over_union),
    "image": _Image,
    "sound": _Sound,
    "scores": lambda: _Ranks(in_pairs=False),
    "embedding": lambda: _Ranks(in_pairs=True),
}
