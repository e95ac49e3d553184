"""This module reads text as people save it, and writes files without harming the user's own."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from npucore.contracts.errors import InputError

PARTIAL_PREFIX = ".npucore-partial-"
# UTF-16 and UTF-32 need a byte-order mark. Mac Roman has a character for every byte, so a comment
# in some other code page does not make the whole file unreadable.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "mac_roman"]


def read_text(path: Path, *, max_bytes: int) -> str:
    """Return the text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with LF line endings.

    Raise InputError if the file is missing, is not text, or is larger than `max_bytes`.
    """
    from charset_normalizer import from_bytes  # Most workers read no text.

    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if len(raw) > max_bytes:
        raise InputError(
            f"{path}: larger than the limit of {max_bytes >> 20} MiB. Is it the right file?"
        )
    # Lists of file names do not look like a language. An empty sample turns that scoring off, so
    # the first encoding that decodes every byte wins.
    match = from_bytes(
        raw, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path}: not a text file. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def require_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raise InputError if `path` holds something that npucore did not write."""
    if not path.exists() and not path.is_symlink():
        return
    if path.is_file() and (path.stat().st_size == 0 or is_ours(path)):
        return
    raise InputError(
        f"{path}: already exists, and npucore did not write it. Move it, or choose another place."
    )


def partial_beside(path: Path) -> Path:
    """Return a hidden, unused name on the same file system as `path`."""
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. The file takes the place of `path` only once it is complete."""
    partial = partial_beside(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
