"""Reads what a DLC says about itself: a zip file whose `model` member is a FlatBuffer.

No library reads both formats: 3 is SNPE 1's, and 4 is that of SNPE 2 and QNN.
"""

import json
import struct
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from npucore.sdk import BackendError, Encoding
from npucore_qualcomm.formats.tensor_binding import (
    DATA_TYPES,
    FIXED_POINT,
    VendorTensor,
    encoding_of,
)

_MAGIC = b"\xd5\x0a"
_HEADER_BYTES = 8
_MAX_MEMBER_BYTES = 1 << 28
_INPUT, _OUTPUT = 0, 1


@dataclass(frozen=True)
class Dlc:
    version: int
    converter: str
    graph: str
    inputs: list[VendorTensor]
    outputs: list[VendorTensor]
    operators: dict[str, int]
    is_quantized: bool
    caches: list[str]


class _Table:
    """A FlatBuffers table, whose fields are asked for by position."""

    def __init__(self, content: bytes, position: int) -> None:
        self._content = content
        self._position = position + self._number(position)

    def _number(self, position: int, form: str = "<I") -> int:
        if position < 0:
            raise ValueError("an offset points outside the file")
        return int(struct.unpack_from(form, self._content, position)[0])

    def _field(self, index: int) -> int | None:
        layout = self._position - self._number(self._position, "<i")
        is_listed = 4 + 2 * index < self._number(layout, "<H")
        offset = self._number(layout + 4 + 2 * index, "<H") if is_listed else 0
        return self._position + offset if offset else None

    def _items(self, index: int) -> range:
        if (field := self._field(index)) is None:
            return range(0)
        start = field + self._number(field)
        end = start + 4 + 4 * self._number(start)
        if end > len(self._content):
            raise ValueError("a list runs past the end")
        return range(start + 4, end, 4)

    def _text_at(self, position: int) -> str:
        start = position + self._number(position)
        return self._content[start + 4 : start + 4 + self._number(start)].decode(errors="replace")

    def number(self, index: int) -> int:
        return 0 if (field := self._field(index)) is None else self._number(field)

    def text(self, index: int) -> str:
        return "" if (field := self._field(index)) is None else self._text_at(field)

    def numbers(self, index: int) -> tuple[int, ...]:
        return tuple(map(self._number, self._items(index)))

    def texts(self, index: int) -> list[str]:
        return list(map(self._text_at, self._items(index)))

    def table(self, index: int) -> "_Table":
        if (field := self._field(index)) is None:
            raise ValueError("a table is missing")
        return _Table(self._content, field)

    def tables(self, index: int) -> list["_Table"]:
        return [_Table(self._content, position) for position in self._items(index)]


def read_dlc(path: Path) -> Dlc:
    try:
        with zipfile.ZipFile(path) as archive:
            model, names = _member(archive, "model"), archive.namelist()
            notes = {
                n: _member(archive, n).decode(errors="replace") for n in names if "metadata" in n
            }
        if not model.startswith(_MAGIC) or model[2] not in {3, 4}:
            raise ValueError("its graph is in a format that npucore does not know")
        root = _Table(model[_HEADER_BYTES:], 0)
        caches = [name for name in names if "cache" in name]
        return (_read_3 if model[2] == 3 else _read_4)(root, _metadata(notes), caches)
    except (
        ValueError,
        LookupError,
        EOFError,
        NotImplementedError,
        OSError,
        RuntimeError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise BackendError(f"not a whole DLC ({error}). Copy or convert it again.") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > _MAX_MEMBER_BYTES:
        raise ValueError(f"{name} is implausibly large")
    if info.CRC == 0:  # Qualcomm's newer writer leaves checksums out.
        del info.CRC
    return archive.read(info)


def _metadata(notes: dict[str, str]) -> dict[str, str]:
    facts: dict[str, str] = {}
    for text in notes.values():
        if not text.startswith("{"):
            facts |= {key: value for key, _, value in (n.partition("=") for n in text.splitlines())}
            continue
        for step in json.loads(text).get("dlcGenerationInfo", []):
            if version := step.get("converterCommand", {}).get("converterVersion"):
                facts["converter-version"] = version
    return facts


def _read_3(root: _Table, metadata: dict[str, str], caches: list[str]) -> Dlc:
    def children(attribute: _Table) -> dict[str, _Table]:
        return {child.text(0): child for child in attribute.tables(12)}

    buffers = children(
        {attribute.text(0): attribute for attribute in root.tables(4)}["BufferInfos"]
    )
    layers = [(node.text(2), node.texts(3), node.texts(4)) for node in root.tables(1)]
    read = {name for kind, inputs, _ in layers if kind != "Input" for name in inputs}

    def tensors(names: list[str]) -> list[VendorTensor]:
        return [VendorTensor(name=n, shape=children(buffers[n])["dims"].numbers(9)) for n in names]

    return Dlc(
        version=3,
        converter=metadata.get("converter-version", ""),
        graph="",
        inputs=tensors([name for kind, _, made in layers if kind == "Input" for name in made]),
        outputs=tensors([name for _, _, made in layers for name in made if name not in read]),
        operators=dict(Counter(kind for kind, _, _ in layers if kind != "Input").most_common()),
        is_quantized=metadata.get("quantizer-command", "N/A") != "N/A",
        caches=caches,
    )


def _encoding(tensor: _Table) -> Encoding | None:
    if tensor.number(6) >> 8 not in FIXED_POINT:
        return None
    grid = tensor.table(5).table(2)
    scale, offset = struct.unpack("<fi", struct.pack("<II", grid.number(3), grid.number(4)))
    return encoding_of(tensor.number(6), scale, offset)


def _read_4(root: _Table, metadata: dict[str, str], caches: list[str]) -> Dlc:
    graph = root.tables(0)[0]
    tensors = graph.tables(2)

    def of_kind(kind: int) -> list[VendorTensor]:
        return [
            VendorTensor(
                name=t.text(1),
                shape=t.numbers(3),
                dtype=DATA_TYPES[t.number(6)],
                encoding=_encoding(t),
            )
            for t in tensors
            if t.number(2) == kind
        ]

    return Dlc(
        version=4,
        converter=metadata.get("converter-version", ""),
        graph=graph.text(0),
        inputs=of_kind(_INPUT),
        outputs=of_kind(_OUTPUT),
        operators=dict(Counter(node.text(1) for node in graph.tables(1)).most_common()),
        is_quantized=any(tensor.number(6) >> 8 in FIXED_POINT for tensor in tensors),
        caches=caches,
    )
