"""Implement `npucore env`."""

from os import PathLike
from pathlib import Path

from npucore.config.rows.recipes import valid_name
from npucore.contracts.errors import InputError
from npucore.discovery.registry import BACKENDS, installed, load_backend
from npucore.host.environments import default_folder, make_environment
from npucore.host.progress import Progress
from npucore.results.files import Environment


def env(
    backend: str,
    out: str | PathLike[str] | None = None,
    *,
    python: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Environment:
    """Install a backend's toolkit with pip, into a virtual environment of its own.

    The backend's rows find the default folder by themselves, and name one at `out` in their
    `python`. The environment is made from the interpreter `python`, by default this one.
    """
    name = valid_name("backend", backend, installed(BACKENDS))
    installs = load_backend(name).environment
    if not installs:
        raise InputError(f"{name} needs no environment of its own. See `npucore backends`.")
    folder = default_folder(name) if out is None else Path(out).absolute()
    with Progress(progress) as bars, bars.step(f"Installing the toolkit of {name}"):
        made = make_environment(folder, installs, None if python is None else Path(python))
    return Environment(backend=name, python=made, is_default=out is None)
