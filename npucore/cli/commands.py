"""Define the commands that take a config or a model.

The public functions load only when they are called, so `--help` does not wait for ONNX.
"""

import json
from pathlib import Path
from typing import Annotated

import typer

import npucore
from npucore.cli.outcome import Done, reporting, showing

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.")]
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where results go.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show every figure and remark.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"npucore {version('npucore')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)
_BASELINE = typer.Option(metavar="REPORT", help="An earlier report.json to compare with.")
_JOBS = typer.Option(min=1, help="Simulators to run at once. [default: one for each core]")
_SCHEDULER = typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
_BUDGET = typer.Option(metavar="SECONDS", min=0, help="Time limit. A new run resumes the search.")
_CALIBRATION = typer.Option(metavar="DATA", help="A few hundred real inputs for the model.")
_EVALUATION = typer.Option(metavar="DATA", help="Other inputs to score on.")
_BACKEND = typer.Option(metavar="NAME[:TARGET]", help="A row for the model. It may be repeated.")
_CONFIG_OR_MODEL = typer.Argument(metavar="CONFIG", help="The config, or a model with its data.")
_ANY_MODEL = typer.Argument(metavar="FILE", help="A model, a bundle or a vendor's file.")


@app.callback()
def _top(version: Annotated[bool, _VERSION] = False) -> None:
    """Deploy one ONNX model to several NPU stacks, and compare accuracy and latency.

    Exit codes: 0 done; 1 a bundle is not fit to ship; 2 bad config, data or model; 3 a backend
    failed or is unavailable.
    """


@app.command()
@reporting
def demo(out: OutFolder = Path("npucore-demo"), verbose: Verbose = False) -> Done:
    """Compare a packaged model on every usable backend, offline."""
    return _compared(npucore.demo(out, progress=True), out, verbose)


@app.command()
@reporting
def init(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file, a folder or a hub name.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The config.")] = Path("npucore.yaml"),
    calibration: Annotated[Path | None, _CALIBRATION] = None,
    evaluation: Annotated[Path | None, _EVALUATION] = None,
) -> Done:
    """Write a commented config that fits a model."""
    with showing("Reading the model"):
        result = npucore.init(model, out, calibration=calibration, evaluation=evaluation)
    advice = " Edit the lines that are marked CHANGE." if result.guesses else ""
    return Done(result, f"Wrote {out}.{advice}")


@app.command()
@reporting
def backends() -> Done:
    """List backends and targets, and how to get the missing ones."""
    return Done(npucore.backends())


@app.command()
@reporting
def check(config: ConfigFile) -> Done:
    """Show what each backend would refuse, before any calibration."""
    return Done(npucore.check(config, progress=True))


@app.command()
@reporting
def estimate(
    source: Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config, or a model.")],
    all_chips: Annotated[
        bool, typer.Option("--all-chips", help="Cover every chip, and not the config's rows.")
    ] = False,
) -> Done:
    """Predict latency on each chip, with no data and no device."""
    return Done(npucore.estimate(source, all_chips=all_chips, progress=True))


@app.command()
@reporting
def build(config: ConfigFile, out: OutFolder, verbose: Verbose = False) -> Done:
    """Write one bundle for each row of the config, and score it against float."""
    result = npucore.build(config, out, progress=True)
    written = [
        f"Wrote {out / row.bundle}" + (", from the cache." if row.cached else "")
        for row in result.results
        if row.bundle
    ]
    return Done(result, "\n".join(written), verbose)


@app.command()
@reporting
def compare(
    config: Annotated[Path, _CONFIG_OR_MODEL],
    out: OutFolder = Path("out"),
    calibration: Annotated[Path | None, _CALIBRATION] = None,
    evaluation: Annotated[Path | None, _EVALUATION] = None,
    backend: Annotated[list[str] | None, _BACKEND] = None,
    baseline: Annotated[Path | None, _BASELINE] = None,
    jobs: Annotated[int | None, _JOBS] = None,
    scheduler: Annotated[str | None, _SCHEDULER] = None,
    verbose: Verbose = False,
) -> Done:
    """Build, run and compare every row of the config."""
    report = npucore.compare(
        config,
        out,
        calibration=calibration,
        evaluation=evaluation,
        backends=backend or (),
        baseline=baseline,
        jobs=jobs,
        scheduler=scheduler,
        progress=True,
    )
    return _compared(report, out, verbose)


@app.command()
@reporting
def diagnose(
    config: ConfigFile,
    out: OutFolder,
    samples: Annotated[int, typer.Option(min=1, help="Evaluation samples to trace.")] = 8,
) -> Done:
    """Find the stage, the layers or the data that cost each row its accuracy."""
    diagnosis = npucore.diagnose(config, out, samples=samples, progress=True)
    return Done(diagnosis, f"Wrote {out / 'diagnosis.html'} and diagnosis.json.")


@app.command()
@reporting
def tune(
    config: ConfigFile, out: OutFolder, budget: Annotated[float | None, _BUDGET] = None
) -> Done:
    """Find the cheapest recipe that passes the config's gates."""
    tuning = npucore.tune(config, out, budget=budget, progress=True)
    return Done(tuning, f"Wrote {out / 'tuned.yaml'}, tuning.html and tuning.json.")


@app.command("import")
@reporting
def import_model(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="Another framework's model.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="Where the ONNX goes.")],
) -> Done:
    """Convert a PyTorch, TensorFlow, Keras or TFLite model to ONNX, and check the result."""
    with showing("Importing the model"):
        result = npucore.import_model(model, out)
    return Done(result, f"Wrote {out}, which matches {result.format} to {result.sqnr_db:.0f} dB.")


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, with the options of the installed backends."""
    print(json.dumps(npucore.schema(), indent=1))


@app.command()
@reporting
def inspect(path: Annotated[Path, _ANY_MODEL]) -> Done:
    """Show what is in a model, a bundle or a vendor's compiled file."""
    with showing("Reading the file"):
        return Done(npucore.inspect(path))


def _compared(report: "npucore.Report", out: Path, verbose: bool) -> Done:
    return Done(report, f"Wrote {out / 'report.html'}, report.json and the bundles.", verbose)
