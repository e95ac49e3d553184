"""A worker runs `python -m npucore.host.serve module:Class` to answer calls to one object."""

import faulthandler
import gc
import json
import os
import pkgutil
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from npucore.contracts.errors import NpucoreError
from npucore.host.proxy import call_with_json
from npucore.host.worker import ERRORS, REPLY_MARK, USERS_PATH_VARIABLE


def _answer(server: object, request: dict[str, Any]) -> bytes:
    """Return the JSON reply to one request, which holds the result or the error."""
    try:
        return to_json({"result": call_with_json(server, request["method"], request["arguments"])})
    except Exception as error:
        traceback.print_exc()
        is_ours = isinstance(error, NpucoreError)
        message = str(error) if is_ours else f"{type(error).__name__}: {error}"
        kind = next((name for name, own in ERRORS.items() if isinstance(error, own)), None)
        return to_json({"error": message, "kind": kind})


def main() -> None:
    """Create the object that the command line names, and answer requests until they end."""
    # Native libraries print and may read, so the protocol moves off the standard descriptors.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    gc.set_threshold(50_000)  # Imports make many objects, and none of them is garbage.
    # A vendor's tool may run on another Python, which must not see our packages.
    os.environ["PYTHONPATH"] = os.environ.pop(USERS_PATH_VARIABLE)
    tempfile.tempdir = str(Path.cwd())  # This folder is deleted even if the worker is killed.
    server = pkgutil.resolve_name(sys.argv[1])()
    for line in requests:
        # The leading newline separates the reply from anything printed while Python started.
        replies.write(b"\n" + REPLY_MARK + _answer(server, json.loads(line)) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main()
