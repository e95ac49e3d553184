"""Find the sample files in a folder, or in a Qualcomm `input_list.txt`."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from npucore.contracts.errors import InputError, counted, listed, unknown_name
from npucore.contracts.settings import locate
from npucore.host.files import read_text

_MAX_LIST_BYTES = 256 << 20
_LITTER = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|lost\+found|\$RECYCLE\.BIN|System Volume Information"
    # Synology's and QNAP's file servers keep thumbnails, deleted files and old copies in these.
    r"|@eaDir|#recycle|#snapshot|@__thumb|@Recycle|@Recently-Snapshot",
    re.IGNORECASE,
)
_NOT_A_SAMPLE = re.compile(
    r"README|LICEN[CS]E|.*\.(txt|md|csv|tsv|json|jsonl|xml|ya?ml|log|py|sh|cache)", re.IGNORECASE
)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts 2.npy ahead of 10.npy, the same on every system."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def in_order(paths: Iterable[Path], folder: Path) -> list[str]:
    """Return the paths relative to `folder`, in their natural order."""
    return sorted((path.relative_to(folder).as_posix() for path in paths), key=natural_order)


def skipped_remarks(title: str, skipped: Sequence[str]) -> list[str]:
    """Return a sentence on the skipped files, unless all are notes or annotations."""
    lost = [name for name in skipped if not _NOT_A_SAMPLE.fullmatch(name.rpartition("/")[2])]
    if not lost:
        return []
    return [
        f"{title}: skipped {counted(len(lost), 'file')} of a kind that npucore does not read: "
        f"{listed(lost, 4)}. If they are samples, convert them."
    ]


def visible_files(folder: Path) -> Iterator[Path]:
    """Yield each file. Raise InputError for whatever may hide samples, and so a whole class."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Make it readable, or move it out.")

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in folders
            if not _LITTER.fullmatch(name) and Path(parent, name).resolve() not in visited
        ]
        for path in (Path(parent, name) for name in files if not _LITTER.fullmatch(name)):
            try:
                path.stat()
            except OSError as error:
                if not os.path.islink(path):  # noqa: PTH114 (Path.is_symlink would raise again)
                    refuse(error)
                raise InputError(
                    f"{path}: links to {path.readlink()}, which cannot be read ({error.strerror}). "
                    "Restore that, or remove the link."
                ) from error
            yield path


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
            if name in sample:
                raise InputError(f'{where}: input "{name}" is given twice. Keep one.')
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
