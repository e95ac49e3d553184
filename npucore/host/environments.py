"""Find and make the Python environments in which a backend's workers run."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from npucore.contracts.errors import InputError, UnavailableError

# What a worker imports that is compiled for one version of Python. It borrows all the rest.
_FOR_A_WORKER = ("ml-dtypes", "onnx", "onnxruntime", "pillow", "pydantic>=2.12", "pyyaml")
_OURS, _READY = "npucore-environment", "npucore-ready"


def default_folder(backend: str) -> Path:
    """Return where a backend's environment is, unless the user has chosen another place."""
    return platformdirs.user_data_path("npucore") / "environments" / backend


def interpreter_in(folder: Path) -> Path:
    """Return the Python of a virtual environment."""
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def interpreter_for(backend: str, given: Path | None = None) -> Path | None:
    """Return the Python of a row's workers, or None for this one."""
    variable, folder = (
        f"NPUCORE_{backend.upper().replace('-', '_')}_PYTHON",
        default_folder(backend),
    )
    chosen = given or (Path(os.environ[variable]) if os.environ.get(variable) else None)
    if chosen is None:
        return interpreter_in(folder) if (folder / _READY).is_file() else None
    python = (interpreter_in(chosen) if chosen.is_dir() else chosen).absolute()
    if shutil.which(str(python)) is None:
        raise UnavailableError(
            f"{python} is no Python that can be run. Correct {'python' if given else variable}, "
            f"or make the environment with `npucore env {backend}`."
        )
    return python


def make_environment(folder: Path, installs: Sequence[Sequence[str]], base: Path | None) -> Path:
    """Make a virtual environment with a `pip install` of each list, and return its Python."""
    if folder.is_file() or (any(folder.glob("*")) and not (folder / _OURS).is_file()):
        raise InputError(f"{folder}: already exists, and npucore did not make it. Name another.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _OURS).touch()
    (folder / _READY).unlink(missing_ok=True)
    _run(base or sys.executable, "-m", "venv", folder)
    first, *later = installs
    # They are resolved together with the first install, whose pins they must respect.
    for arguments in ([*first, *_FOR_A_WORKER], *later):
        _run(interpreter_in(folder), "-m", "pip", "install", "--no-warn-conflicts", *arguments)
    (folder / _READY).touch()
    return interpreter_in(folder)


def _run(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}. Name a Python that exists.") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
        raise UnavailableError(
            f"{command[2]} failed: {said} If that is for this version of Python, "
            "name another with --python."
        )
