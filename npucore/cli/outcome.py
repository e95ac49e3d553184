"""End every command in the same way: with a result or an error, and an exit code."""

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn, TextIO, TypeAlias

import typer

from npucore.contracts.errors import NpucoreError
from npucore.host.files import NO_ROOM

if TYPE_CHECKING:
    from npucore.contracts.records import Document

_INTERRUPTED = 130
_SHARED_OPTIONS = {
    "as_json": Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")],
    "debug": Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")],
}
# A terminal would obey these, and not show them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Streamer: TypeAlias = Callable[[str], None]
"""A command with a parameter `stream` gets this, to print its output while it runs."""


class Done(NamedTuple):
    """Done holds a command's result, and the text that follows it at a terminal."""

    result: "Document"
    closing: str = ""
    verbose: bool = False


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Show `title` at a terminal, while a command that has only this one step runs."""
    from npucore.host.progress import Progress  # `--help` does without it.

    with Progress(sys.stderr.isatty()) as progress, progress.step(title):
        yield


def reporting(command: Callable[..., Done]) -> Callable[..., NoReturn]:
    """Give a command the options `--json` and `--debug`, and make it print what it returns."""
    parameters = dict(inspect.signature(command).parameters)
    streams = parameters.pop("stream", None) is not None

    @functools.wraps(command)
    def run(*, as_json: bool, debug: bool, **arguments: Any) -> NoReturn:
        if streams:
            arguments["stream"] = functools.partial(_stream, None if as_json else sys.stdout)
        try:
            with redirect_stdout(sys.stderr):  # A plugin's stray print must not get into the JSON.
                done = command(**arguments)
            _show(done, as_json=as_json)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
        except Exception as error:
            if debug:
                raise
            _fail(error, as_json=as_json)
        raise typer.Exit(getattr(done.result, "exit_code", 0))

    # Typer makes the options from the signature.
    for name, option in _SHARED_OPTIONS.items():
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters[name] = inspect.Parameter(name, kind, default=False, annotation=option)
    run.__dict__["__signature__"] = inspect.Signature([*parameters.values()])
    return run


def _stream(out: TextIO | None, text: str) -> None:
    if out is not None:
        out.write(_CONTROL_CHARACTERS.sub("\ufffd", text) if out.isatty() else text)
        out.flush()


def _show(done: Done, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(done.result.model_dump(mode="json"), indent=2))
    else:
        from npucore.report.terminal import Terminal

        Terminal(verbose=done.verbose).show(done.result, done.closing)


def _fail(error: Exception, *, as_json: bool) -> NoReturn:
    message = _message(error)
    code = error.exit_code if isinstance(error, NpucoreError) else NpucoreError.exit_code
    print(f"Error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"schema_version": 1, "error": message, "exit_code": code}))
    raise typer.Exit(code) from None


def _message(error: Exception) -> str:
    if isinstance(error, NpucoreError):
        return str(error)
    if isinstance(error, OSError):
        subject = f"{error.filename2 or error.filename}: " if error.filename else ""
        advice = "Check the path and its permissions."
        if error.errno in NO_ROOM:
            advice = "Free some space, or move --out, NPUCORE_CACHE_DIR or TMPDIR to another disk."
        return f"{subject}{error.strerror or error}. {advice}"
    if "surrogates not allowed" in str(error):
        return "a name in a path or an argument is not valid UTF-8. Rename it. --debug shows which."
    return f"unexpected {type(error).__name__}: {error}. Run again with --debug, and report it."
