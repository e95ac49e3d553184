"""Find out whether a microcontroller's runtime takes a model, and how large an arena it needs."""

import math
import re
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from npucore import sdk
from npucore_litert import micro
from npucore_litert.interpreter import invoke
from npucore_litert.writer import SIGNATURE, Subgraph, serialised, sizes

_MOST_BYTES = 32 << 20  # No microcontroller has more, and the kernels would take minutes.
_LEAST_DB = 10.0  # Two sound sets of kernels round apart, by as much as the quantization noise.
_REMEDIES = {"(?i)didn't find op|not supported|failed to (prepare|invoke)": ""}


def check_in_micro(subgraph: Subgraph, samples: Sequence[Path]) -> tuple[dict[str, int], list[str]]:
    """Return the arena's size if `tflite-micro` gives LiteRT's results, and else a warning."""
    content = serialised({SIGNATURE: subgraph})
    if find_spec("tflite_micro") is None or len(content) > _MOST_BYTES:
        return {}, []
    sample = sdk.read_arrays(samples[0]) if samples else None
    feed = [
        tensor.as_port(name).to_file(sample[name]) if sample else _random(tensor)
        for name, tensor in subgraph.inputs.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        model, inputs, outputs = (Path(folder, n) for n in ("model.tflite", "in.npz", "out.npz"))
        model.write_bytes(content)
        try:
            expected = invoke(content, feed, "builtin")
            np.savez(inputs, *feed)
            np.savez(outputs, *expected)
            tool = sdk.Tool([sys.executable, "-P", micro.__file__], remedies=_REMEDIES)
            printed = tool.run(model, inputs, outputs)
        except (sdk.BackendError, RuntimeError) as error:
            cause = str(error).removeprefix("micro.py failed: ").strip()
            return {}, [f"LiteRT for Microcontrollers cannot run this file: {cause}"]
        decibels = min(map(_agreement, expected, sdk.read_arrays(outputs).values()))
    if decibels < _LEAST_DB:
        return {}, [f"LiteRT for Microcontrollers is {decibels:.0f} dB from LiteRT on this file."]
    arena = re.search(r"Arena allocation total (\d+) bytes", printed)
    return {"peak_micro_arena_bytes": int(arena[1])} if arena else {}, []


def _random(tensor: sdk.IntegerTensor) -> sdk.Array:
    """Return values in the tensor's range. Indices and masks are zeros, which are always valid."""
    shape, random = sizes(tensor.shape), np.random.default_rng(0)
    if tensor.encoding is not None:
        return random.integers(*tensor.encoding.limits, shape).astype(tensor.dtype)
    return np.asarray(random.random(shape) * tensor.dtype.startswith("float"), tensor.dtype)


def _agreement(expected: sdk.Array, actual: sdk.Array) -> float:
    """Return the SQNR against the spread of `expected`. Integers may be off by a step."""
    exact = expected.astype(float).ravel()
    errors = np.abs(actual.ravel() - exact) - (expected.dtype.kind == "i")
    noise, spread = np.square(errors.clip(0)).mean(), exact.var() or np.square(exact).mean()
    return 10 * math.log10(spread / noise) if noise > 0 and spread > 0 else math.inf
