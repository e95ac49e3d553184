"""Read the JSON files that come with a model."""

import json
from pathlib import Path
from typing import Any

from npucore.contracts.errors import InputError
from npucore.host.files import read_text

_MAX_BYTES = 16 << 20


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the file's keys and values, or raise InputError if it has anything else."""
    try:
        content = json.loads(read_text(path, max_bytes=_MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error}). Download it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected keys and values. Download it again.")
    return content
