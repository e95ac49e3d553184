"""Find a vendor's Python packages, and run its command-line tools."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from npucore.contracts.errors import BackendError, UnavailableError

_LAST_LINES = 4


def explain_failure(output: str, remedies: Mapping[str, str]) -> str:
    """Return the line that the first matching remedy finds, with that remedy, or the last lines."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for pattern, remedy in remedies.items():
        for line in lines:
            if re.search(pattern, line):
                return f'"{line}" {remedy}'
    return " ".join(lines[-_LAST_LINES:]) or "it printed nothing."


class Tool:
    """Runs one of a vendor's programs, logs its output and explains its failures.

    `remedies` maps patterns in the program's output to a cause and a next step.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        remedies: Mapping[str, str] | None = None,
    ) -> None:
        self.name = Path(command[-1]).name
        self._command = tuple(command)
        self._env = env
        self._remedies = remedies or {}

    def run(self, *arguments: object, cwd: Path | None = None, makes: Path | None = None) -> str:
        """Return what the tool printed, or raise BackendError if it failed.

        Some tools fail with exit code 0, so name the file that the tool must write in `makes`.
        """
        done = self._call(*arguments, cwd=cwd)
        print(done.stdout)
        if done.returncode or (makes is not None and not makes.exists()):
            raise self._error("failed", done.stdout)
        return done.stdout

    def flag(self, *spellings: str) -> str | None:
        """Return the first spelling that this version of the tool lists in its help, if any."""
        flags = re.findall(r"(?<![\w-])--[\w-]+", self.help)
        return next((spelling for spelling in spellings if spelling in flags), None)

    @cached_property
    def help(self) -> str:
        """Return the tool's help text, or raise BackendError if the tool does not start."""
        output = self._call("--help").stdout
        if "Traceback" in output or "--" not in output:
            raise self._error("does not start", output)
        return output

    def _error(self, problem: str, output: str) -> BackendError:
        return BackendError(f"{self.name} {problem}: {explain_failure(output, self._remedies)}")

    def _call(self, *words: object, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (*self._command, *words)]
        print(f"$ {shlex.join(command)}")
        try:
            return subprocess.run(
                command,
                cwd=cwd,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",  # A worker asks that of the Python programs that it starts.
                errors="replace",
            )
        except OSError as error:
            raise UnavailableError(f"{command[0]} cannot be run: {error.strerror}.") from error


def package_version(module: str, distribution: str, remedy: str) -> dict[str, str]:
    """Return a Python package's version by its name, for `Backend.toolchain`, without importing it.

    If it is missing, raise UnavailableError with `remedy`, which says how to install it.
    """
    with suppress(PackageNotFoundError):
        if find_spec(module) is not None:
            return {distribution: version(distribution)}
    raise UnavailableError(f"{distribution} is not installed. {remedy}")
