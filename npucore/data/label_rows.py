"""Find each sample's row among labels that name files, perhaps of several splits."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npucore.contracts.errors import InputError, listed
from npucore.data.source import Samples

_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[_ -]?(?:\d+|set|data|images))?")


@dataclass(frozen=True)
class LabelRow:
    """Gives one file its label. Messages point at it by `where`."""

    where: str
    file: str
    label: str
    split: str | None = None
    """What a column of its own says: train, val or test."""


def split_of(names: Sequence[str]) -> str | None:
    """Return train, val or test for the last of these names that means one of them."""
    matches = (_SPLIT.fullmatch(name.casefold()) for name in reversed(names))
    return next((match[1] for match in matches if match), None)


def sample_matcher(dataset: Samples) -> Callable[[str], bool]:
    """Return a test of whether a text ends in the file name of one of the samples."""
    names = {_parts(name)[-1] for name in dataset.source.names}
    names |= {_without_suffix(name) for name in names}
    return lambda text: _parts(text)[-1] in names


def _parts(file: str) -> tuple[str, ...]:
    """Return a path's folders and name, in one spelling for every system."""
    parts = unicodedata.normalize("NFC", file).replace("\\", "/").casefold().split("/")
    return tuple(part for part in parts if part not in {"", "."}) or ("",)


def _without_suffix(name: str) -> str:
    return re.sub(r"\.\w+$", "", name)


class LabelsByFile:
    """LabelsByFile gives a sample the row whose path shares the longest end with its own."""

    def __init__(self, path: Path, rows: Sequence[LabelRow], dataset: Samples) -> None:
        self._path = path
        self._data = Path(dataset.title).absolute()
        self._folders = _parts(str(self._data)) if self._data.is_dir() else ()
        # Folders further up are the user's own business, such as a home folder called "test".
        self._split = split_of([self._data.parent.name, self._data.stem])
        self._by_end: dict[tuple[str, ...], list[LabelRow]] = defaultdict(list)
        self._by_whole: dict[tuple[str, ...], list[LabelRow]] = defaultdict(list)
        for row in rows:
            parts = _parts(row.file)
            self._by_whole[parts].append(row)
            for start in range(len(parts)):
                self._by_end[parts[start:]].append(row)

    def find(self, name: str) -> LabelRow:
        """Return the row of the sample `name`. Raise InputError if there is not exactly one."""
        rows = self._nearest(name) or self._nearest(_without_suffix(name))
        if not rows:
            raise InputError(f"{self._path}: has no label for {name}. Add one, or drop the sample.")
        own = [row for row in rows if not self._is_of_another_split(row, name)]
        if not own:
            split = f" of the {rows[0].split} split" if rows[0].split else ""
            raise InputError(
                f"{rows[0].where}: labels {rows[0].file}{split}, which is not {name} in "
                f"{self._data}. Give the labels of these samples, or correct the table's "
                + ("splits." if split else "folders.")
            )
        own = [row for row in own if row.file == name] or own  # Two names may differ in case alone.
        labels = dict.fromkeys(row.label for row in own)
        if len(labels) > 1:
            raise InputError(
                f"{own[-1].where}: {name} has several labels: {listed(labels)}. "
                "Keep one for each sample."
            )
        return own[0]

    def _nearest(self, name: str) -> list[LabelRow]:
        relative = _parts(name)
        whole = (*self._folders, *relative)
        for start in range(len(whole)):
            end = whole[start:]
            # A row may leave out the sample's sub-folders, but it may not name other ones.
            rows = self._by_whole.get(end)
            if not rows and len(end) >= len(relative):
                rows = self._by_end.get(end)
            if rows:
                return rows
        return []

    def _is_of_another_split(self, row: LabelRow, name: str) -> bool:
        """Return True if the row is about a namesake of the sample.

        Folders get renamed, so another folder in the row is not enough to say so.
        """
        sample = self._data / name
        written = row.file.replace("\\", "/")
        if "/" in written and sample.is_file():
            named = [base / written for base in (self._data, self._path.parent, self._data.parent)]
            existing = next(filter(os.path.isfile, named), None)
            if existing is not None:
                return not (existing.samefile(sample) or filecmp.cmp(existing, sample, False))
        folders = _parts(written)[: -len(_parts(name))]
        split = row.split or split_of(folders[-2:])
        return None not in {split, self._split} and split != self._split
