"""Read the normalisation in a TFLite file's metadata, and what it says of the outputs."""

import math
import struct
from collections.abc import Mapping, Sequence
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
_TITLE_WORDS: dict[OutputTask, str] = {"mask": "mask", "keypoints": "landmark"}
_LEAST_MASK_SIDE, _FEWEST_COORDINATES = 16, 6


def read_tflite(path: Path, outputs: Mapping[str, Sequence[int]]) -> Stated | None:
    """Return what the file says of the outputs with these shapes, or None if it says nothing."""
    with suppress(struct.error, IndexError, StopIteration, ValueError, TypeError):
        model = _root(path.read_bytes())
        entry = next(e for e in _tables(model, _METADATA) if _text(e, 0) == "TFLITE_METADATA")
        buffer = _tables(model, _BUFFERS)[_number(entry, 1, number_types.Uint32Flags)]
        graph = _tables(_root(_vector(buffer, 0, number_types.Uint8Flags).tobytes()), _SUBGRAPHS)[0]
        return Stated(
            source="the TFLite metadata",
            normalize=_normalization(_tables(graph, _INPUTS)[0]),
            tasks=_tasks([_text(one, 0).casefold() for one in _tables(graph, _OUTPUTS)], outputs),
        )
    return None


def _normalization(tensor: Table) -> dict[str, object] | None:
    for unit in _tables(tensor, _PROCESS_UNITS):
        if _number(unit, 0, number_types.Uint8Flags) == _NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + _offset(unit, 1)))
            mean, std = (_vector(options, n, number_types.Float32Flags).tolist() for n in (0, 1))
            return in_pixels(mean, std, 1)
    return None


def _tasks(titles: Sequence[str], outputs: Mapping[str, Sequence[int]]) -> dict[str, OutputTask]:
    """MediaPipe's titles are not in the order of the outputs, so the shapes say which is which."""
    tasks: dict[str, OutputTask] = {}
    for task, word in _TITLE_WORDS.items():
        fitting = [name for name, shape in outputs.items() if _fits(task, shape)]
        if len(fitting) == sum(word in title for title in titles):
            tasks |= dict.fromkeys(fitting, task)
    return tasks


def _fits(task: OutputTask, shape: Sequence[int]) -> bool:
    is_map = sum(size >= _LEAST_MASK_SIDE for size in shape) >= 2
    return is_map if task == "mask" else not is_map and math.prod(shape) >= _FEWEST_COORDINATES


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
