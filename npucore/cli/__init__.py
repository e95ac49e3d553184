"""The command line. Each command parses, calls one public function and prints."""

import atexit
import gc
import signal
import sys

from npucore.cli.bundle import bench, export, generate, run
from npucore.cli.commands import app
from npucore.cli.machine import cache, env, selftest
from npucore.cli.plugin import plugin_app
from npucore.cli.streams import guarded_streams
from npucore.host.slow_imports import defer_sympy

app.command()(run)
app.command()(generate)
app.command()(bench)
app.command()(export)
app.command()(cache)
app.command()(env)
app.command()(selftest)
app.add_typer(plugin_app, name="plugin")


def main() -> None:
    """Run the command that the arguments name, and exit with its code."""
    # Unwind on a polite kill as on Ctrl-C, so that nothing is left half written.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Imports and graphs make many objects that live on, and searching them for cycles is a fifth
    # of a short run, most of it at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    defer_sympy()
    with guarded_streams():
        app(prog_name="npucore")
