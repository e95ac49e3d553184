"""This module runs DLCs and context binaries through the C API of the wheel's libraries.

A wrong struct crashes the process, so an API version that we have not tested is refused.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from ctypes import POINTER, byref, c_uint32, c_uint64, c_void_p, pointer
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from npucore.sdk import Array, BackendError, UnavailableError
from npucore_qualcomm.formats.tensor_binding import VendorTensor, qnn_tensor
from npucore_qualcomm.native import abi, provider

_HTP_BACKEND_ID = 6


@dataclass(frozen=True)
class GraphFacts:
    """GraphFacts describes one graph in a vendor's file."""

    name: str
    inputs: list[VendorTensor]
    outputs: list[VendorTensor]
    vtcm_mb: int


@dataclass(frozen=True)
class BinaryFacts:
    """BinaryFacts describes a context binary. A number is 0 if the binary lacks it."""

    build: str
    is_htp: bool
    soc_model: int
    arch: int
    graphs: list[GraphFacts]


@cache
def _providers() -> tuple[abi.BackendProvider, abi.SystemProvider]:
    backend = _provider("QnnHtp", "QnnInterface_getProviders", abi.BackendProvider)
    found = tuple(backend.core_version[:2])
    if found != abi.TESTED_API:
        wanted, got = (".".join(map(str, version)) for version in (abi.TESTED_API, found))
        raise UnavailableError(
            f"QNN's C API {got} is untested; npucore knows {wanted}. {provider.REMEDY}"
        )
    return backend, _provider("QnnSystem", "QnnSystemInterface_getProviders", abi.SystemProvider)


def _provider(library: str, entry: str, kind: Any) -> Any:
    providers, count = POINTER(POINTER(kind))(), c_uint32()
    getattr(ctypes.CDLL(str(provider.library_path(library))), entry)(byref(providers), byref(count))
    if not count.value:
        raise UnavailableError(f"{library} offers no interface. {provider.REMEDY}")
    return providers[0].contents


def _call(name: str, *arguments: object) -> None:
    backend, system = _providers()
    if name in abi.SYSTEM_FUNCTIONS:
        address = system.functions[abi.SYSTEM_FUNCTIONS[name]]
    else:
        address = backend.functions[abi.BACKEND_FUNCTIONS[name]]
    if status := ctypes.CFUNCTYPE(c_uint64)(address)(*arguments):
        raise BackendError(f"{name} gave error {status & 0xFFFF}")


def _tensor_facts(tensor: abi.Tensor) -> VendorTensor:
    name = tensor.name.decode(errors="replace")
    scale, offset = tensor.quantization.scale, tensor.quantization.offset
    return qnn_tensor(name, tensor.dims[: tensor.rank], tensor.data_type, scale, offset)


def _graph_facts(graph: abi.Graph) -> GraphFacts:
    has_blob = graph.version >= 3 and graph.blob
    return GraphFacts(
        name=graph.name.decode(errors="replace"),
        inputs=[_tensor_facts(tensor) for tensor in graph.inputs[: graph.input_count]],
        outputs=[_tensor_facts(tensor) for tensor in graph.outputs[: graph.output_count]],
        vtcm_mb=graph.blob.contents.vtcm_bytes >> 20 if has_blob else 0,
    )


def _mapped(path: Path) -> tuple[Array, c_void_p, c_uint64]:
    """Return a file's mapping, its address and its size. Keep the mapping while they are used."""
    content = np.memmap(path, np.uint8, mode="c")
    return content, c_void_p(content.ctypes.data), c_uint64(content.size)


def _binary_info(address: c_void_p, size: c_uint64, cleanup: ExitStack) -> Any:
    handle, header = c_void_p(), POINTER(abi.BinaryHeader)()
    _call("systemContextCreate", byref(handle))
    cleanup.callback(_call, "systemContextFree", handle)
    try:
        _call("systemContextGetMetaData", handle, address, size, byref(header))
    except BackendError as error:
        raise BackendError(
            f"not a whole context binary for one chip ({error}). Copy or build it again."
        ) from error
    version = header.contents.version
    if version > 3:
        raise UnavailableError(f"context binaries of version {version} are newer than npucore.")
    return ctypes.cast(header, POINTER(abi.Binary if version == 3 else abi.OldBinary)).contents


def describe_binary(path: Path) -> BinaryFacts:
    """Return the facts that a context binary records, without loading its graph."""
    _content, address, size = _mapped(path)
    with ExitStack() as cleanup:
        info = _binary_info(address, size, cleanup)
        is_htp = info.backend_id == _HTP_BACKEND_ID
        return BinaryFacts(
            build=(info.build or b"").decode(errors="replace"),
            is_htp=is_htp,
            soc_model=getattr(info, "soc_model", 0),
            arch=info.hardware[1] if is_htp and info.hardware and info.hardware_size >= 8 else 0,
            graphs=[_graph_facts(graph) for graph in info.graphs[: info.graph_count]],
        )


class LoadedGraph:
    """A LoadedGraph is the one graph of a DLC or a context binary, ready to run on HTP."""

    def __init__(self, path: Path, *, is_dlc: bool, soc_model: int | None) -> None:
        with ExitStack() as cleanup:
            self._backend = _create(cleanup, "backend", None, None)
            choice = abi.DeviceConfig(0, pointer(abi.SocChoice(0, soc_model or 0)))
            configs = (POINTER(abi.DeviceConfig) * 2)(pointer(choice)) if soc_model else None
            self._device = _create(cleanup, "device", None, configs)
            context, graph = (self._compose if is_dlc else self._deserialize)(path, cleanup)
            self.facts = _graph_facts(graph)
            self._graph = c_void_p()
            _call("graphRetrieve", context, graph.name, byref(self._graph))
            if is_dlc:
                _call("graphFinalize", self._graph, None, None)
            # Copies, since changing the library's own structs aborts the process at its end.
            self._inputs = (abi.Tensor * graph.input_count)(*graph.inputs[: graph.input_count])
            self._outputs = (abi.Tensor * graph.output_count)(*graph.outputs[: graph.output_count])
            self.close: Callable[[], None] = cleanup.pop_all().close

    def _compose(self, path: Path, cleanup: ExitStack) -> tuple[c_void_p, abi.Graph]:
        dlc, graphs, count = c_void_p(), POINTER(abi.Graph)(), c_uint32()
        _call("systemDlcCreateFromFile", None, bytes(path), byref(dlc))
        cleanup.callback(_call, "systemDlcFree", dlc)
        context = c_void_p()
        _call("contextCreate", self._backend, self._device, None, byref(context))
        cleanup.callback(_call, "contextFree", context, None)
        interface = _providers()[0]
        into = (self._backend, context, interface)
        _call("systemDlcComposeGraphs", dlc, None, 0, *into, 1, byref(graphs), byref(count))
        return context, _only(graphs[: count.value])

    def _deserialize(self, path: Path, cleanup: ExitStack) -> tuple[c_void_p, abi.Graph]:
        self._content, address, size = _mapped(path)
        info = _binary_info(address, size, cleanup)
        context = c_void_p()
        handles = (self._backend, self._device)
        _call("contextCreateFromBinary", *handles, None, address, size, byref(context), None)
        cleanup.callback(_call, "contextFree", context, None)
        return context, _only(info.graphs[: info.graph_count])

    def execute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return one inference's outputs. Arrays have the vendor's names, layouts and types."""
        fed = [np.asarray(inputs[t.name], t.dtype, order="C") for t in self.facts.inputs]
        results = [np.empty(tensor.shape, tensor.dtype) for tensor in self.facts.outputs]
        for tensor, array in zip((*self._inputs, *self._outputs), (*fed, *results), strict=True):
            tensor.memory_type, tensor.data, tensor.size = 0, array.ctypes.data, array.nbytes
        tensors = (self._inputs, len(fed), self._outputs, len(results))
        _call("graphExecute", self._graph, *tensors, None, None)
        return {t.name: array for t, array in zip(self.facts.outputs, results, strict=True)}


def _create(cleanup: ExitStack, kind: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", *arguments, byref(handle))
    cleanup.callback(_call, f"{kind}Free", handle)
    return handle


def _only(graphs: Sequence[abi.Graph]) -> abi.Graph:
    if len(graphs) != 1:
        raise BackendError(f"the file holds {len(graphs)} graphs, and npucore runs files with one.")
    return graphs[0]
