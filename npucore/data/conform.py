"""Check data against a model's inputs, once, where the data enters."""

from collections.abc import Mapping, Sequence

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array, Sample, TensorSpec, is_channels_last


def match_names(found: Sequence[str], inputs: Sequence[TensorSpec], where: str) -> dict[str, str]:
    """Return the data's name for each input. A lone array feeds a lone input by any name."""
    if len(inputs) == len(found) == 1:
        return {inputs[0].name: found[0]}
    for spec in inputs:
        if spec.name not in found:
            raise InputError(
                f'{where}: no array for input "{spec.name}" among {listed(found) or "none"}. '
                "Give one array for each input, under the input's name."
            )
    return {spec.name: spec.name for spec in inputs}


def stored_shape(spec: TensorSpec, layout: str) -> tuple[int, ...]:
    """Return the shape that data in `layout` has for this input."""
    shape = spec.static_shape
    return tuple(shape[axis] for axis in np.argsort(_to_model_order(spec, layout)))


def is_one_sample(shape: tuple[int, ...], spec: TensorSpec, layout: str) -> bool:
    """Return True if data of this shape fits the input. It may leave out a batch axis of 1."""
    return stored_shape(spec, layout) in {shape, (1, *shape)}


def _to_model_order(spec: TensorSpec, layout: str) -> tuple[int, ...]:
    if len(spec.shape) != 4 or layout == "model":
        return tuple(range(len(spec.shape)))
    # Naming the layout that the model has anyway is no request to transpose.
    if layout == "nhwc":
        return (0, 1, 2, 3) if is_channels_last(spec) else (0, 3, 1, 2)
    return (0, 2, 3, 1) if is_channels_last(spec) else (0, 1, 2, 3)


def conform(
    arrays: Mapping[str, object],
    inputs: Sequence[TensorSpec],
    *,
    where: str,
    key: str,
    layout: str = "model",
) -> Sample:
    """Return a sample in the model's names, shapes and types. `key` is its config section."""
    names = match_names(list(arrays), inputs, where)
    sample = {}
    for spec in inputs:
        array = np.asarray(arrays[names[spec.name]])
        sample[spec.name] = _typed(_shaped(array, spec, layout, where, key), spec, where)
    return sample


def _shaped(array: Array, spec: TensorSpec, layout: str, where: str, key: str) -> Array:
    def fits(layout: str) -> bool:
        return is_one_sample(array.shape, spec, layout)

    if fits(layout):
        return array.reshape(stored_shape(spec, layout)).transpose(_to_model_order(spec, layout))
    advice = "Save each sample in that shape."
    if fits("nhwc"):
        advice = f"It looks channels-last: set {key}layout: nhwc."
    elif fits("nchw"):
        advice = f"It looks channels-first: set {key}layout: nchw."
    raise InputError(
        f'{where}: shape {array.shape}, but input "{spec.name}" needs {spec.shape}. {advice}'
    )


def _typed(array: Array, spec: TensorSpec, where: str) -> Array:
    subject = f'{where}: input "{spec.name}"'
    if array.dtype.kind not in "biuf":
        raise InputError(f"{subject} holds {array.dtype}, not numbers. Save it as {spec.dtype}.")
    if not np.isfinite(array).all():
        raise InputError(f"{subject} holds NaN or infinity. Repair or remove this sample.")
    if array.dtype == spec.dtype:
        return np.asarray(array, order="C")
    with np.errstate(all="ignore"):
        typed = np.asarray(array, spec.dtype, order="C")
    is_kept = np.isfinite(typed).all() if typed.dtype.kind == "f" else np.array_equal(typed, array)
    if not is_kept:
        raise InputError(
            f"{subject} is {spec.dtype}, which cannot hold these {array.dtype} values. "
            f"Save them as {spec.dtype}; for .raw files of that type, set raw_dtype: native."
        )
    return typed
