"""The guard is a script that cleans up after a worker if the worker's parent cannot.

It waits until its standard input closes, which happens however the parent ends, SIGKILL
included. A thread in the worker could not do this, because hung vendor code may hold the GIL.
"""

import sys


def clean_up(pid: int, folder: str) -> None:
    """Kill the worker `pid` with every process that it started, and delete its folder."""
    # Most guards are dismissed before they get here, and imports would triple their cost.
    import contextlib
    import os
    import shutil
    import signal
    import subprocess

    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    clean_up(int(sys.argv[1]), sys.argv[2])
