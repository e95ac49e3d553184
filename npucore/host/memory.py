"""Give memory back to the system between the steps that build a large model."""

import ctypes
import gc
import sys
from pathlib import Path

from npucore.host.store import open_store

_LARGE_BYTES = 64 << 20


def make_room(weight_bytes: int) -> None:
    """Free what earlier steps have left behind, if the model is large enough for that to pay.

    Graphs have cycles, which wait for the collector, and glibc keeps what has been freed.
    """
    if weight_bytes < _LARGE_BYTES:
        return
    gc.collect()
    return_freed_memory()


def return_freed_memory() -> None:
    """Hand the system the memory that glibc has kept."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim is not None:
        trim(0)


def make_room_after(model: Path) -> None:
    """Do the same once the stored graph at `model` has been run or rewritten."""
    make_room(stored_bytes_of(model))


def stored_bytes_of(model: Path) -> int:
    """Return the size of a graph in the store, with its weights."""
    return sum(open_store().files_named_in(model.name.encode()).values())
