"""This package is the command line. Each command parses, calls one public function and prints."""

import atexit
import gc
import signal
import sys

from npucore.cli.bundle import bench, export, run
from npucore.cli.commands import app
from npucore.cli.plugin import plugin_app

app.command()(run)
app.command()(bench)
app.command()(export)
app.add_typer(plugin_app, name="plugin")


def main() -> None:
    """Run the command that the arguments name, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        # A name that the terminal's code page lacks must not end a finished run.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # Unwind on a polite kill as on Ctrl-C, so that nothing is left half written.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Imports and graphs make many objects that live on, and searching them for cycles is a fifth
    # of a short run, most of it at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="npucore")
