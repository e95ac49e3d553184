"""This module reads a `file,label` table as spreadsheets and people save it."""

import csv
import io
import re
from pathlib import Path

from npucore.contracts.errors import InputError
from npucore.host.files import read_text

_MAX_BYTES = 256 << 20
_MAX_TITLE_ROWS = 50
# Each of these three lists is in order of preference.
_DELIMITERS = "\t;|, "
_FILE_HEADINGS = "file filename filepath path image imagename imageid sample name index id"
_LABEL_HEADINGS = "label labels labelid classid classindex class target category text transcript"


def read_label_table(path: Path) -> list[tuple[int, str, str]]:
    """Return the line number, the file and the label of each row.

    Rows that name no sample, such as totals, are left for the caller to ignore.
    """
    text = read_text(path, max_bytes=_MAX_BYTES)
    no_columns = InputError(f'{path}: has no "file" and "label" columns. Add that heading row.')
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff(_typical_row(text)[:1024], _DELIMITERS).delimiter
    except csv.Error:
        raise no_columns from None
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
    rows = [(line, cells) for line, cells in rows if any(cells)]
    for position, (_, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
        if columns := _find_columns(cells):
            return _select(rows[position + 1 :], *columns)
    # Without headings, only a table of two columns is unambiguous.
    if sum(any(cells[1:2]) and not any(cells[2:]) for _, cells in rows) * 2 <= len(rows):
        raise no_columns
    return _select(rows, 0, 1)


def _typical_row(text: str) -> str:
    """Return the line to sniff: the headings, or else a row in the middle.

    Titles, totals and notes are left out, since they may hold any punctuation.
    """
    lines = [line for line in text[: 1 << 20].split("\n") if re.search(r"\w", line)] or [""]
    headings = [line for line in lines[:_MAX_TITLE_ROWS] if _find_columns(re.split(r"\W", line))]
    return headings[-1] if headings else lines[len(lines) // 2].strip()


def _find_columns(cells: list[str]) -> list[int]:
    """Return the positions of the file and label columns, or nothing if this is no heading row."""
    names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    files = [names.index(name) for name in _FILE_HEADINGS.split() if name in names]
    labels = [names.index(name) for name in _LABEL_HEADINGS.split() if name in names]
    return [files[0], labels[0]] if files and labels else []


def _select(rows: list[tuple[int, list[str]]], file: int, label: int) -> list[tuple[int, str, str]]:
    padded = ((line, cells + [""] * max(file, label)) for line, cells in rows)
    return [(line, cells[file], cells[label]) for line, cells in padded if cells[file]]
