"""Start a worker on another environment's Python, which borrows from ours what it lacks.

This file runs as a script, on a Python that may be too old for npucore, so it imports nothing of
it at the top. Its arguments are the mark of a reply, our import path, and the server.
"""

import json
import os
import sys
from importlib.machinery import PathFinder


class _OwnPackages:
    """Finds npucore and its plugins in the caller's path, ahead of any copy that is installed."""

    def __init__(self, path: "list[str]") -> None:
        self._path = path

    def find_spec(self, name: str, path: object, target: object = None):  # type: ignore[no-untyped-def]
        is_ours = path is None and name.partition("_")[0] == "npucore"
        return PathFinder.find_spec(name, self._path) if is_ours else None


def _refuse(mark: str, problem: str) -> None:
    reply = {"error": f"{sys.executable} {problem}", "kind": "unavailable"}
    for _ in sys.stdin:
        print(f"\n{mark}{json.dumps(reply)}", flush=True)


def main() -> None:
    """Serve requests as `npucore.host.serve` does, or answer each with the reason why not."""
    mark, lent = sys.argv.pop(1), sys.argv.pop(1).split(os.pathsep)
    if tuple(sys.version_info) < (3, 11):
        return _refuse(mark, "is older than Python 3.11. Make the environment with a later one.")
    sys.path[:] = [*sys.path[1:], *lent]  # The first entry is this script's folder.
    sys.meta_path.insert(0, _OwnPackages(lent))
    try:
        from npucore.host import serve

        __import__(sys.argv[1].partition(":")[0])
    except ImportError as error:
        return _refuse(mark, f"cannot load npucore ({error}). Make it with `npucore env`.")
    return serve.main()


if __name__ == "__main__":
    main()
