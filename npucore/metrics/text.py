"""Measure how far texts are from the ones that were wanted."""

from collections.abc import Sequence


def character_error_rate(wanted: Sequence[str], got: Sequence[str]) -> float:
    """Return the edits that turn each text into the wanted one, per 100 wanted characters."""
    from rapidfuzz.distance import Levenshtein  # Few runs score a text, and all would load it.

    edits = sum(Levenshtein.distance(*pair) for pair in zip(wanted, got, strict=True))
    return 100 * edits / max(sum(map(len, wanted)), 1)
