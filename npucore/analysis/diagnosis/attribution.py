"""How much of the output's noise each rounded tensor causes.

Each suspect is followed to the output on the two samples that it disturbs most where it enters,
and scaled to the others by how much it disturbs them. The leaders are then followed on all samples.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor
from npucore.contracts.tensors import Array, Sample
from npucore.host.machine import usable_cores
from npucore.quant.grids import span

LEADERS = 16
_SCREENED = 2


@dataclass(frozen=True)
class NoiseContribution:
    suspect: RoundedTensor
    noise: float
    """Over the signal, summed over the outputs."""
    clipping: float


def attribute(
    replay: Replay, suspects: Sequence[RoundedTensor], samples: Sequence[Sample]
) -> list[NoiseContribution]:
    """Worst first. The first `LEADERS` are measured on every sample."""
    study = _Study(replay, suspects, samples)
    study.follow(
        (at, int(sample))
        for at, row in enumerate(study.local)
        for sample in np.argsort(-row)[:_SCREENED]
        if row[sample] > 0
    )
    # Once the leaders are known exactly, an estimate may rank among them, so this repeats.
    while pairs := [
        (int(at), int(sample))
        for at in np.argsort(-study.totals(), kind="stable")[:LEADERS]
        for sample in np.flatnonzero(np.isnan(study.noise[at]) & (study.local[at] > 0))
    ]:
        study.follow(pairs)
    totals = study.totals()
    order = np.argsort(-totals, kind="stable").tolist()
    clipping = study.clipping(order[:LEADERS])
    return [NoiseContribution(suspects[at], float(totals[at]), clipping.get(at, 0)) for at in order]


def squared_error(expected: Array, actual: Array | float = 0.0) -> float:
    """Of the difference, where the reference is an ordinary number."""
    with np.errstate(all="ignore"):
        difference = np.subtract(expected, actual, dtype=np.float32).reshape(-1)
        if not np.isfinite(total := float(np.einsum("i,i", difference, difference))):
            kept = difference[np.abs(expected).reshape(-1) < 1e9].astype(float)
            total = float(np.square(np.nan_to_num(kept, nan=1e30).clip(-1e30, 1e30)).sum())
    return total


class _Study:
    def __init__(
        self, replay: Replay, suspects: Sequence[RoundedTensor], samples: Sequence[Sample]
    ) -> None:
        self._replay, self._suspects, self._samples = replay, suspects, samples
        self._signal = dict.fromkeys(replay.outputs, 1e-30)
        self.local = np.zeros((len(suspects), len(samples)))
        self.noise = np.full_like(self.local, np.nan)
        with ThreadPoolExecutor(usable_cores()) as pool:
            for at, (signal, local) in enumerate(pool.map(self._disturbances, samples)):
                self.local[:, at] = local
                self._signal = {name: self._signal[name] + signal[name] for name in signal}

    def totals(self) -> Array:
        seen = np.where(np.isnan(self.noise), 0, self.local).sum(1)
        return np.asarray(np.nansum(self.noise, 1) * self.local.sum(1) / np.where(seen, seen, 1))

    def follow(self, pairs: Iterable[tuple[int, int]]) -> None:
        for pair, noise in self._measure(pairs, self._replay.change_of).items():
            self.noise[pair] = noise

    def clipping(self, chosen: Iterable[int]) -> dict[int, float]:
        """Judged on the sample that each suspect harms most, by clipping it and not rounding."""

        def clipped(suspect: RoundedTensor, tensors: Sample) -> Sample:
            assert suspect.encoding is not None
            name = str(suspect.tensor.name)
            return {name: tensors[name].clip(*span(suspect.encoding))}

        pairs = [
            (at, int(np.nan_to_num(self.noise[at]).argmax()))
            for at in chosen
            if self._suspects[at].kind == "activation" and self._suspects[at].encoding
        ]
        return {
            pair[0]: min(1.0, noise / self.noise[pair])
            for pair, noise in self._measure(pairs, clipped).items()
            if self.noise[pair] > 0
        }

    def _disturbances(self, sample: Sample) -> tuple[dict[str, float], list[float]]:
        tensors = self._replay.run(sample)
        changes = (self._replay.change_of(suspect, tensors) for suspect in self._suspects)
        return (
            {name: squared_error(tensors[name]) for name in self._replay.outputs},
            [
                sum(squared_error(tensors[name], new) for name, new in change.items())
                for change in changes
            ],
        )

    def _measure(
        self, pairs: Iterable[tuple[int, int]], change_of: Callable[[RoundedTensor, Sample], Sample]
    ) -> dict[tuple[int, int], float]:
        def noise_of(tensors: Mapping[str, Array], at: int) -> float:
            outputs = self._replay.follow(change_of(self._suspects[at], tensors), tensors)
            # An output that changes its shape is as good as lost.
            return sum(
                squared_error(tensors[name], new if new.shape == tensors[name].shape else 0)
                / self._signal[name]
                for name, new in outputs.items()
            )

        wanted, found = list(pairs), dict[tuple[int, int], float]()
        with ThreadPoolExecutor(usable_cores()) as pool:
            for sample in sorted({sample for _, sample in wanted}):
                chosen = [at for at, own in wanted if own == sample]
                measure = partial(noise_of, self._replay.run(self._samples[sample]))
                found |= {
                    (at, sample): n for at, n in zip(chosen, pool.map(measure, chosen), strict=True)
                }
        return found
