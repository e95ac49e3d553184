"""The cached steps that read the user's model. Each imports ONNX, which a cached run never does."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npucore.config.rows.extensions import Extensions
from npucore.contracts.artifacts import Normalised
from npucore.contracts.tensors import Sample, TensorSpec


@dataclass(frozen=True)
class Source:
    """The user's model as an ONNX file. The digest covers its external weights too."""

    path: Path
    digest: str


def weight_files(folder: Path, path: Path, *, on_miss: Callable[[], None]) -> list[str]:
    """Return the files that hold the model's external weights."""
    on_miss()
    from npucore.graph import files

    return files.weight_files(path)


def variant_inputs(
    folder: Path,
    source: Source,
    edits: tuple[Any, ...],
    shapes: Mapping[str, Mapping[str, tuple[int, ...]]],
) -> dict[str, tuple[TensorSpec, ...]]:
    """Return the inputs of each variant, the smallest first."""
    from npucore.graph import variants
    from npucore.graph.edits import Edits

    return variants.variant_inputs(source.path, Edits(*edits), shapes)


def normalised(
    folder: Path,
    source: Source,
    edits: tuple[Any, ...],
    custom_ops: Sequence[str],
    extensions: Extensions,
    versions: Mapping[str, str],
    with_weights: bool,
    *,
    probe: Callable[[Sequence[TensorSpec], Mapping[str, str]], Sample],
    progress: AbstractContextManager[object],
) -> Normalised:
    """Return the model after the edits and the rewrites that every row shares."""
    from npucore.graph.edits import Edits
    from npucore.graph.normalise import normalise

    with progress:
        check = probe if with_weights else None
        return normalise(source.path, Edits(*edits), check, custom_ops, extensions.passes())
