"""Start and call workers: fresh interpreters with a deadline, a folder and a log."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from pydantic_core import to_json

from npucore.contracts.errors import BackendError, CrashError, UnavailableError
from npucore.host.process_group import ProcessGroup, exit_reason
from npucore.host.waiting import next_in
from npucore.host.worker_log import LOG_VARIABLE, WorkerLog

WORKER_COMMAND = (sys.executable, "-P", "-u", "-m", "npucore.host.serve")
_BORROWING = Path(__file__).with_name("borrowing.py")
REPLY_MARK = b"\x1e"
"""The first byte of each reply, which tells it from other output."""
ERRORS: dict[str, type[BackendError]] = {"unavailable": UnavailableError, "crash": CrashError}
"""The errors that keep their kind on the way from a worker."""
USERS_PATH_VARIABLE = "NPUCORE_USERS_PYTHONPATH"
"""The variable that carries the user's PYTHONPATH, which the worker restores once it runs."""


class Worker:
    """Calls the methods of `server`, a "module:Class" name, in another process.

    Arguments and results are JSON. Leaving the context ends the worker and all that it started.
    What it prints is added to `log` after each call, so several workers can share that file.
    On another environment's `python`, it imports from ours whatever that one lacks.
    """

    def __init__(
        self, server: str, *, log: Path, timeout: float, python: Path | None = None
    ) -> None:
        self.is_idle = True
        """True if it can take a call. It stays false after a hang, a crash or `finish`."""
        self._timeout = timeout
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        home = Path(tempfile.mkdtemp(prefix="npucore-worker-"))
        self.folder = home / "work"
        self.folder.mkdir()
        self._log = WorkerLog(home / "log", shared=log)
        # The worker must import what this process can, although its working folder differs.
        import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        settings = {
            "PYTHONPATH": import_path,
            USERS_PATH_VARIABLE: os.environ.get("PYTHONPATH", ""),
            "PYTHONIOENCODING": "utf-8",
            LOG_VARIABLE: str(self._log.path),
        }
        command = [*WORKER_COMMAND]
        if python is not None:
            command = [str(python), "-u", str(_BORROWING), REPLY_MARK.decode(), import_path]
            settings["PYTHONPATH"] = ""  # Its own packages come first.
        with self._log.path.open("ab") as output:
            self._group = ProcessGroup(
                [*command, server],
                home,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=self.folder,
                env=os.environ | settings,
            )
        self._process = self._group.leader
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def call(self, method: str, **arguments: object) -> Any:
        """Return the method's result. Raise BackendError if it fails, hangs or crashes."""
        request = to_json({"method": method, "arguments": arguments}) + b"\n"
        self.is_idle = False
        assert self._process.stdin
        with suppress(OSError):  # A dead worker shows below, as the end of its replies.
            self._process.stdin.write(request)
            self._process.stdin.flush()
        try:
            line = next_in(self._replies, self._timeout)
        except queue.Empty:
            raise BackendError(
                f"no answer in {self._timeout:g} s, so the worker was stopped. "
                "If this model needs longer, raise the row's timeout."
            ) from None
        if line is None:
            raise CrashError(f"the worker crashed ({self._exit_reason()}).")
        self.is_idle = True
        self._log.gather()
        reply = json.loads(line)
        if "error" in reply:
            raise ERRORS.get(reply["kind"], BackendError)(reply["error"])
        return reply["result"]

    def finish(self) -> None:
        """Give the worker a moment to end by itself, so that a driver's exit handlers run."""
        assert self._process.stdin
        self.is_idle = False
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(timeout=5)

    def kill(self) -> None:
        """Kill the worker, so that a call that another thread waits on fails at once."""
        self._process.kill()
        self._replies.put(None)

    def _listen(self, stream: IO[bytes]) -> None:
        """Queue each whole reply, and then None when the worker closes the stream."""
        with stream:
            for line in stream:
                if line.startswith(REPLY_MARK) and line.endswith(b"\n"):
                    self._replies.put(line.removeprefix(REPLY_MARK))
        self._replies.put(None)

    def _exit_reason(self) -> str:
        try:
            return exit_reason(self._process.wait(timeout=5))
        except subprocess.TimeoutExpired:
            return "it closed its connection"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._group.kill()
        self._log.gather()
        self._group.close()
