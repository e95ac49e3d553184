"""The caller's side of a worker: a fresh interpreter with a deadline, a folder and a log."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from pydantic_core import to_json

from npucore.contracts.errors import BackendError, UnavailableError

WORKER_COMMAND = (sys.executable, "-P", "-u", "-m", "npucore.host.serve")
_GUARD = Path(__file__).with_name("guard.py")
_REPLY_MARK = b"\x1e"
USERS_PATH_VARIABLE = "NPUCORE_USERS_PYTHONPATH"
_LOG_VARIABLE = "NPUCORE_WORKER_LOG"


def follow_log() -> Callable[[], str]:
    """In a worker: returns a function that gives all that has been printed since this call.

    Native libraries tell some things only by printing them.
    """
    log = Path(os.environ[_LOG_VARIABLE])
    start = log.stat().st_size

    def printed() -> str:
        with log.open("rb") as file:
            file.seek(start)
            # Libraries on Windows print UTF-16, which reads as ASCII once the zeros are gone.
            return file.read().replace(b"\0", b"").decode(errors="replace")

    return printed


def _start_apart(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process in a group of its own, which Ctrl-C at the terminal does not reach."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        # Not a session: Linux shares each core evenly among sessions, so the HTP simulator's
        # spinning helper threads would take half of another simulator's time.
        options["process_group"] = 0
    return subprocess.Popen(command, stdin=subprocess.PIPE, **options)


class Worker:
    """Calls the methods of `server`, a "module:Class" name, in another process.

    Arguments and results are JSON. Leaving the context ends the worker and all that it started.
    """

    def __init__(self, server: str, *, log: Path, timeout: float) -> None:
        self.is_idle = True
        """False while a call is unanswered, and so for good after a hang or a crash."""
        self._timeout = timeout
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # The worker must import what this process can, although its working folder differs.
        import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        settings = {
            "PYTHONPATH": import_path,
            USERS_PATH_VARIABLE: os.environ.get("PYTHONPATH", ""),
            "PYTHONIOENCODING": "utf-8",
            _LOG_VARIABLE: str(log.absolute()),
        }
        with log.open("ab") as output:
            self.folder = Path(tempfile.mkdtemp(prefix="npucore-worker-"))
            self._process = _start_apart(
                [*WORKER_COMMAND, server],
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=self.folder,
                env=os.environ | settings,
            )
        self._guard = _start_apart(
            [sys.executable, "-I", "-S", str(_GUARD), str(self._process.pid), str(self.folder)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def call(self, method: str, **arguments: object) -> Any:
        request = to_json({"method": method, "arguments": arguments}) + b"\n"
        self.is_idle = False
        assert self._process.stdin
        with suppress(OSError):  # A dead worker shows below, as the end of its replies.
            self._process.stdin.write(request)
            self._process.stdin.flush()
        try:
            line = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            raise BackendError(
                f"no answer in {self._timeout:g} s, so the worker was stopped. "
                "If this model needs longer, raise the row's timeout."
            ) from None
        if line is None:
            raise BackendError(f"the worker crashed ({self._cause_of_death()}).")
        self.is_idle = True
        reply = json.loads(line)
        if "error" in reply:
            raise (UnavailableError if reply["unavailable"] else BackendError)(reply["error"])
        return reply["result"]

    def finish(self) -> None:
        """Give the worker a moment to end by itself, so that a driver's exit handlers run."""
        assert self._process.stdin
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(timeout=5)

    def kill(self) -> None:
        """From another thread: make the call that is waiting fail now."""
        self._process.kill()
        self._replies.put(None)

    def _listen(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                if line.startswith(_REPLY_MARK) and line.endswith(b"\n"):
                    self._replies.put(line.removeprefix(_REPLY_MARK))
        self._replies.put(None)

    def _cause_of_death(self) -> str:
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "it closed its connection"
        with suppress(ValueError):
            return signal.Signals(-code).name
        return f"exit code {code}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.communicate()
        self._process.kill()  # In case the guard itself was killed.
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
