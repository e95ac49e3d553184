"""Gather what a model and its data say, which `init` then need not guess."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from npucore.contracts.tensors import TensorSpec
from npucore.graph.editing import static_shape
from npucore.project.proposals.data_kinds import DataKind
from npucore.project.proposals.hugging_face import read_folder
from npucore.project.proposals.shapes import Shapes
from npucore.project.proposals.stated import Stated
from npucore.project.proposals.tflite_metadata import read_tflite
from npucore.project.proposals.ultralytics import read_ultralytics


def read_stated(path: Path, model: ir.Model) -> Stated:
    """Return what the user's file at `path` says of itself. `model` is its ONNX form."""
    if path.suffix.lower() == ".tflite":
        outputs = {str(value.name): static_shape(value) or () for value in model.graph.outputs}
        return read_tflite(path, outputs) or Stated()
    return read_ultralytics(model.metadata_props) or read_folder(path) or Stated()


def known_shapes(inputs: Sequence[TensorSpec], stated: Stated, data: DataKind | None) -> Shapes:
    """Return the shape of each open input that the arrays or the model's own words settle."""
    shapes, stored = {}, data.shapes if data else {}
    only = next(iter(stored.values())) if len(inputs) == len(stored) == 1 else ()
    for spec in (spec for spec in inputs if None in spec.shape[1:]):
        given = stored.get(spec.name, only)
        sizes = list(given[1 - len(spec.shape) :])
        if not sizes and stated.size and len(inputs) == 1 and len(spec.shape) == 4:
            last = spec.shape[3]
            sizes = (
                [*stated.size, last or 3] if last in {1, 3} else [spec.shape[1] or 3, *stated.size]
            )
        shape = [spec.shape[0] or 1, *sizes]
        fixed = zip(spec.shape, shape, strict=False)
        if len(shape) == len(spec.shape) and all(own in {None, size} for own, size in fixed):
            shapes[spec.name] = shape
    return shapes
