"""Define the errors that users see without a traceback, and wording for them."""

import difflib
from collections.abc import Iterable


class NpucoreError(Exception):
    """A failure whose message names its subject and the next step."""

    exit_code = 2
    """The code that the command line exits with."""


class InputError(NpucoreError):
    """The config, the data or the model cannot be used as it is."""


class UnfitError(InputError):
    """A bundle's own verdict is that it must not ship."""

    exit_code = 1


class BackendError(NpucoreError):
    """A backend could not do its work. Other rows carry on."""

    exit_code = 3


class CrashError(BackendError):
    """A backend's code ended its process, or failed without naming a node.

    npucore then looks for the node by halving the model, and tries to repair it.
    """


class UnavailableError(BackendError):
    """A backend needs something that this machine lacks."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Return `names` joined by commas. Any after the first `most` are only counted."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural, such as "3 samples"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """Return a message that `name` is an unknown `kind`, with the nearest `valid` name or all."""
    by_folded = {choice.casefold(): choice for choice in valid}
    problem = f'unknown {kind} "{name}".'
    if not by_folded:
        return f"{problem} There are none to choose from: remove it."
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f'{problem} Did you mean "{by_folded[nearest[0]]}"?'
    return f"{problem} Choose from: {listed(by_folded.values(), most=24)}."
