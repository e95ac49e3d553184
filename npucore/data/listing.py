"""This module finds the sample files in a folder, or in a Qualcomm `input_list.txt`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from npucore.contracts.errors import InputError, listed, unknown_name
from npucore.contracts.settings import locate
from npucore.data.sample_files import SAMPLE_SUFFIXES, is_image
from npucore.host.files import read_text

_MAX_LIST_BYTES = 256 << 20


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts 2.npy ahead of 10.npy, the same on every system."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def list_folder(folder: Path, *, ignored: Path | None) -> list[str]:
    """Return the samples under `folder` as relative paths, without hidden or other files."""
    found = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and Path(parent, name).resolve() not in visited
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    samples = [path for path in found if path.suffix.lower() in SAMPLE_SUFFIXES and path != ignored]
    if not samples:
        raise InputError(f"{folder}: holds no images, .npy, .npz or .raw files. Check the path.")
    examples = {"image" if is_image(path) else path.suffix.lower(): path.name for path in samples}
    if len(examples) > 1:
        raise InputError(
            f"{folder}: holds several kinds of sample, such as {listed(examples.values())}. "
            "Keep one kind in a folder."
        )
    return sorted((path.relative_to(folder).as_posix() for path in samples), key=natural_order)


def read_input_list(path: Path, inputs: Sequence[str]) -> list[dict[str | None, Path]]:
    """Return each sample's files. A line is `a.raw`, or `first:=a.raw second:=b.raw`."""
    samples = []
    for number, line in enumerate(read_text(path, max_bytes=_MAX_LIST_BYTES).split("\n"), 1):
        line = line.strip()
        if not line or line[0] in "#%":  # Those lines name outputs.
            continue
        where = f"{path}, line {number}"
        sample: dict[str | None, Path] = {}
        for name, text in _fields(line, inputs, where):
            if name not in inputs:
                raise InputError(f"{where}: {unknown_name('input', name, inputs)}")
            sample[name] = _find(text.strip().strip("\"'"), path.parent, where)
        samples.append(sample)
    return samples


def _fields(line: str, inputs: Sequence[str], where: str) -> list[tuple[str, str]]:
    if ":=" in line:
        parts = re.split(r"(?:^|\s+)(\S+?):=", line)
        return list(zip(parts[1::2], parts[2::2], strict=True))
    paths = [line] if len(inputs) == 1 else line.split()
    if len(paths) != len(inputs):
        raise InputError(
            f"{where}: the model has {len(inputs)} inputs. Give each as name:=file, on one line."
        )
    return list(zip(inputs, paths, strict=True))


def _find(text: str, beside: Path, where: str) -> Path:
    # Vendor tools resolve against the working folder, which is often the one above the list.
    for base in (beside, beside.parent):
        path = locate(Path(text), base)
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return path
    raise InputError(f"{where}: {text} does not exist. Paths are relative to the list.")
