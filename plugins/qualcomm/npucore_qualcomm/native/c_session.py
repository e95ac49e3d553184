"""This module opens a vendor's file through the C API, with the user's names, layouts and types."""

from pathlib import Path

from npucore.sdk import BackendError, Execution, UnavailableError
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.formats.tensor_binding import CompiledDetails, VendorTensor, name_key
from npucore_qualcomm.native.bound_session import BoundSession
from npucore_qualcomm.native.c_api import LoadedGraph


def open_with_c_api(
    path: Path, compiled: CompiledDetails, soc_model: int | None, execution: Execution
) -> BoundSession:
    """Return a session of a DLC or a context binary."""
    dlc = read_dlc(path) if compiled.kind == "dlc" else None
    if dlc is not None and dlc.version < 4:
        raise UnavailableError("QNN cannot load an SNPE 1 DLC. It needs that SDK and a device.")
    try:
        graph = LoadedGraph(path, is_dlc=dlc is not None, soc_model=soc_model)
    except UnavailableError:
        raise
    except BackendError as error:
        raise BackendError(
            f"HTP cannot load {path.name}: {error}. It is damaged, has operators that HTP "
            "lacks, or is for another chip or SDK."
        ) from error
    loaded = stored = [*graph.facts.inputs, *graph.facts.outputs]
    if dlc is not None:  # Loading rewrites the names, and numbers those that then clash.
        stored = [*dlc.inputs, *dlc.outputs]
    if len(stored) != len(loaded) or not all(map(_could_be_renamed, stored, loaded)):
        graph.close()
        raise BackendError(f"the tensors of {path.name} changed their order as it loaded.")
    tensors = {old.name: new for old, new in zip(stored, loaded, strict=True)}
    return BoundSession(compiled, tensors, graph.execute, execution, graph.close)


def _could_be_renamed(old: VendorTensor, new: VendorTensor) -> bool:
    return old.shape == new.shape and name_key(new.name).startswith(name_key(old.name))
