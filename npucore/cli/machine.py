"""Define the commands that are about this machine, and take no model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import npucore
from npucore.cli.outcome import Done, reporting


class _Action(StrEnum):
    show = "show"
    prune = "prune"
    clear = "clear"


_ACTION = typer.Argument(case_sensitive=False, help="prune trims to the limit; clear empties.")
_LIMIT = typer.Option(metavar="SIZE", help="What prune keeps at most, such as 5GB.")
_RESULT = typer.Option(metavar="FILE", help="Where the result goes.")
_BACKEND = typer.Option(metavar="NAME", help="Check only this backend.")
_ENVIRONMENT = typer.Option(metavar="FOLDER", help="Where it goes, if not where npucore looks.")
_BASE = typer.Option(metavar="FILE", help="The Python to make it from, if not this one.")


@reporting
def cache(
    action: Annotated[_Action, _ACTION] = _Action.show, limit: Annotated[str | None, _LIMIT] = None
) -> Done:
    """Show the cache's size, or trim it. What a running process uses stays."""
    return Done(npucore.cache(action.value, limit=limit))


@reporting
def env(
    backend: Annotated[str, typer.Argument(help="The backend, such as rknn.")],
    out: Annotated[Path | None, _ENVIRONMENT] = None,
    python: Annotated[Path | None, _BASE] = None,
) -> Done:
    """Install a vendor's toolkit, under the vendor's licence, into an environment of its own."""
    made = npucore.env(backend, out, python=python, progress=True)
    use = "use it from now on" if made.is_default else f"use it with python: {made.python}"
    return Done(made, f"The environment is ready. Rows of {made.backend} {use}")


@reporting
def selftest(
    out: Annotated[Path, _RESULT] = Path("npucore-selftest.json"),
    backend: Annotated[list[str] | None, _BACKEND] = None,
) -> Done:
    """Check each toolchain, device and simulator here, and write a result to send us."""
    result = npucore.selftest(out, backends=backend, progress=True)
    return Done(result, f"Wrote {out}. Nothing was sent: you can attach it to an issue.")
