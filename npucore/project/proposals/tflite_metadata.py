"""Read the normalisation in a TFLite file's metadata, and what it says of the outputs."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import Array
from npucore.project.proposals.stated import Stated, in_pixels

# The numbers of the fields in TFLite's schema and in that of its metadata.
_BUFFERS, _METADATA = 4, 6
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS = 3, 2, 3, 4
_NORMALIZATION = 1


def read_tflite(path: Path, outputs: Sequence[str]) -> Stated | None:
    """Return what the file says, or None if it has no metadata that can be read."""
    with suppress(struct.error, IndexError, StopIteration, ValueError, TypeError):
        model = _root(path.read_bytes())
        entry = next(e for e in _tables(model, _METADATA) if _text(e, 0) == "TFLITE_METADATA")
        buffer = _tables(model, _BUFFERS)[_number(entry, 1, number_types.Uint32Flags)]
        graph = _tables(_root(_vector(buffer, 0, number_types.Uint8Flags).tobytes()), _SUBGRAPHS)[0]
        described = zip(outputs, _tables(graph, _OUTPUTS), strict=False)
        return Stated(
            source="the TFLite metadata",
            normalize=_normalization(_tables(graph, _INPUTS)[0]),
            tasks={name: task for name, one in described if (task := _task(_text(one, 0)))},
        )
    return None


def _normalization(tensor: Table) -> dict[str, object] | None:
    for unit in _tables(tensor, _PROCESS_UNITS):
        if _number(unit, 0, number_types.Uint8Flags) == _NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, 1)))
            mean, std = (_vector(options, n, number_types.Float32Flags).tolist() for n in (0, 1))
            return in_pixels(mean, std, 1)
    return None


def _task(name: str) -> OutputTask | None:
    words = name.casefold()
    return "mask" if "mask" in words else "keypoints" if "landmark" in words else None


def _root(content: bytes) -> Table:
    return Table(content, int.from_bytes(content[:4], "little"))


def _offset(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _number(table: Table, field: int, kind: object) -> int:
    return int(table.GetSlot(4 + 2 * field, 0, kind))


def _text(table: Table, field: int) -> str:
    at = _offset(table, field)
    return bytes(table.String(table.Pos + at)).decode() if at else ""


def _vector(table: Table, field: int, kind: object) -> Array:
    at = _offset(table, field)
    return np.asarray(table.GetVectorAsNumpy(kind, at) if at else [])


def _tables(table: Table, field: int) -> list[Table]:
    at = _offset(table, field)
    places = (table.Vector(at) + 4 * index for index in range(table.VectorLen(at) if at else 0))
    return [Table(table.Bytes, table.Indirect(place)) for place in places]
