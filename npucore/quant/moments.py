"""This module collects the mean and the covariance of a seeded sample of each layer's patches."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from npucore.contracts.artifacts import Model
from npucore.contracts.plan import LayerMoments
from npucore.contracts.tensors import Array, NamedSamples, Sample
from npucore.graph.files import load_model
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.quant.layers import Layer
from npucore.quant.observing import observe

_WIDEST_BLOCK = 1536
_BATCH = 256  # Fewer patches make a matrix product wait on memory.


class _Sums:
    def __init__(self, layer: Layer, samples: int) -> None:
        groups, outputs, self._patch = layer.matrices.shape
        # At most a few times the size of the weights.
        self._blocks = -(-self._patch // min(_WIDEST_BLOCK, max(512, 4 * outputs)))
        self._block = -(-self._patch // self._blocks)
        wanted = max(4096 if groups == 1 else 768, 8 * self._block)
        self.layer, self.each = layer, min(layer.positions, -(-wanted // samples))
        self._waiting: list[Array] = []
        self._count = 0
        self._pivot = np.zeros((groups, self._patch, 1), np.float32)
        self._first = np.zeros((groups, self._blocks, self._block))
        self._second = np.zeros((*self._first.shape, self._block), np.float32)

    def choose(self, tensors: Sample, random: np.random.Generator) -> Array:
        positions = random.choice(self.layer.positions, self.each, replace=False)
        return self.layer.patches(tensors[str(self.layer.source.name)], positions)

    def add(self, patches: Array) -> None:
        self._waiting.append(patches)
        if len(self._waiting) * self.each >= _BATCH:
            self._flush()

    def _flush(self) -> None:
        patches = np.concatenate(self._waiting, axis=2)
        self._waiting.clear()
        if not self._count:  # Summed around the first mean, float32 does not cancel.
            self._pivot = patches.mean(2, keepdims=True)
        self._count += patches.shape[2]
        patches -= self._pivot
        spare = self._blocks * self._block - self._patch
        if spare:
            patches = np.pad(patches, ((0, 0), (0, spare), (0, 0)))
        blocks = patches.reshape(*self._first.shape, -1)
        self._first += blocks.sum(3)
        self._second += blocks @ blocks.swapaxes(2, 3)

    def finish(self) -> dict[str, Array]:
        if self._waiting:
            self._flush()
        shift = (self._first / self._count).astype(np.float32)
        return {
            "count": np.array(self._count),
            "mean": self._pivot[..., 0] + shift.reshape(len(shift), -1)[:, : self._patch],
            "covariance": self._second / self._count - shift[..., None] * shift[..., None, :],
        }


def collect_moments(
    model: Model, samples: NamedSamples, count: int, scratch: Path, folder: Path
) -> None:
    """Observe about `count` samples, and write what `StoredMoments` reads into `folder`."""
    graph = load_model(model)
    sums = [_Sums(layer, count) for layer in filter(None, map(Layer.of, graph.graph))]

    def summarise(number: int, tensors: Sample) -> list[Array]:
        random = np.random.default_rng(number)
        return [layer_sums.choose(tensors, random) for layer_sums in sums]

    names: list[str] = []
    # Layers that see values beyond float32's squares are left out below.
    with np.errstate(all="ignore"):
        sources = [layer_sums.layer.source for layer_sums in sums]
        for patches in observe(graph, sources, samples, summarise, scratch) if sums else ():
            for layer_sums, more in zip(sums, patches, strict=True):
                layer_sums.add(more)
        for layer_sums in sums:
            arrays = layer_sums.finish()
            if np.isfinite(arrays["covariance"]).all():
                write_arrays(folder / f"{len(names)}.npz", arrays)
                names.append(layer_sums.layer.name)
    (folder / "layers.json").write_text(json.dumps(names))


class StoredMoments(Mapping[str, LayerMoments]):
    """This mapping reads one layer at a time, since together they rival the model in size."""

    def __init__(self, folder: Path) -> None:
        names = json.loads((folder / "layers.json").read_text())
        self._files = {name: folder / f"{at}.npz" for at, name in enumerate(names)}

    def __getitem__(self, layer: str) -> LayerMoments:
        arrays = read_arrays(self._files[layer])
        return LayerMoments(count=int(arrays.pop("count")), **arrays)

    def __contains__(self, layer: object) -> bool:
        return layer in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
