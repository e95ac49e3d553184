"""This module turns the C API into a session that uses the user's names, layouts and types."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npucore.sdk import Array, BackendError, Execution, Sample, UnavailableError, time_runs
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.formats.tensor_binding import CompiledDetails, VendorTensor, name_key
from npucore_qualcomm.native.c_api import LoadedGraph


class CApiSession:
    """This Session runs a DLC or a context binary through the C API."""

    def __init__(
        self, path: Path, compiled: CompiledDetails, soc_model: int | None, execution: Execution
    ) -> None:
        self._compiled = compiled
        self._execution = execution
        dlc = read_dlc(path) if compiled.kind == "dlc" else None
        if dlc is not None and dlc.version < 4:
            raise UnavailableError("QNN cannot load an SNPE 1 DLC. It needs that SDK and a device.")
        try:
            self._graph = LoadedGraph(path, is_dlc=dlc is not None, soc_model=soc_model)
        except UnavailableError:
            raise
        except BackendError as error:
            raise BackendError(
                f"HTP cannot load {path.name}: {error}. It is damaged, has operators that HTP "
                "lacks, or is for another chip or SDK."
            ) from error
        facts = self._graph.facts
        loaded = stored = [*facts.inputs, *facts.outputs]
        if dlc is not None:  # Loading rewrites the names, and numbers those that then clash.
            stored = [*dlc.inputs, *dlc.outputs]
        if len(stored) != len(loaded) or not all(map(_could_be_renamed, stored, loaded)):
            self.close()
            raise BackendError(f"the tensors of {path.name} changed their order as it loaded.")
        self._tensors = {old.name: new for old, new in zip(stored, loaded, strict=True)}

    def describe(self) -> Execution:
        return self._execution

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        return [self._decode(self._graph.execute(self._encode(sample))) for sample in samples]

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        inputs = self._encode(sample)
        return time_runs(lambda: self._graph.execute(inputs), runs)

    def close(self) -> None:
        self._graph.close()

    def _encode(self, sample: Sample) -> Sample:
        pairs = ((binding, self._tensors[binding.vendor.name]) for binding in self._compiled.inputs)
        return {t.name: _to_native(b.to_vendor(sample[b.user.name]), t) for b, t in pairs}

    def _decode(self, results: Sample) -> Sample:
        outputs = {}
        for binding in self._compiled.outputs:
            tensor = self._tensors[binding.vendor.name]
            values, encoding = results[tensor.name], tensor.encoding
            if encoding is not None and "float" in binding.user.dtype:
                steps = values.astype(np.float32) - encoding.zero_point[0]
                values = steps * np.float32(encoding.scale[0])
            outputs[binding.user.name] = binding.to_user(values)
        return outputs


def _could_be_renamed(old: VendorTensor, new: VendorTensor) -> bool:
    return old.shape == new.shape and name_key(new.name).startswith(name_key(old.name))


def _to_native(array: Array, tensor: VendorTensor) -> Array:
    encoding = tensor.encoding
    if encoding is not None and array.dtype.kind == "f":
        steps = np.rint(array.astype(np.float32) / np.float32(encoding.scale[0]))
        array = np.clip(steps + encoding.zero_point[0], *encoding.limits)
    return np.asarray(array, tensor.dtype, order="C")
