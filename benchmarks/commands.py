"""Time each command on `qnn`, by the command line and by Python, beside an earlier release.

The figures are CPU seconds of whole processes. A command's floor is a Python that loads ONNX
Runtime and runs the float model on the samples that the command reads.

Usage: python benchmarks/commands.py CONFIG EARLIER_PYTHON [COMMAND ...]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml
from configs import variant
from processes import Cost, measure

from npucore.project.opening import open_project


class Command(NamedTuple):
    name: str
    precision: str = "w8a8"
    is_cold: bool = False
    reads: tuple[str, ...] = ()
    writes: bool = True


_BOTH = ("calibration", "evaluation")
# A command that is not cold finds what the ones before it left in the cache.
COMMANDS = {
    "check": Command("check", is_cold=True, writes=False),
    "estimate": Command("estimate", is_cold=True, writes=False),
    "auto": Command("build", "auto", is_cold=True, reads=_BOTH),
    "build": Command("build", is_cold=True, reads=_BOTH),
    "cached": Command("build"),
    "compare": Command("compare", reads=("evaluation",)),
    "diagnose": Command("diagnose", reads=("evaluation",)),
}


def floors(settings: dict) -> dict[str, float]:
    """Return the CPU seconds to start, and to run the float model on each set."""
    with open_project(settings, progress=False) as project:
        model, sample = project.reference_model(), next(iter(project.evaluation()))
        model(sample)
        start = time.process_time()
        for _ in range(8):
            model(sample)
        each = (time.process_time() - start) / 8
        counts = len(project.calibrating_samples()), len(project.evaluation())
    starting = measure([sys.executable, "-c", "import onnxruntime"]).cpu_seconds
    return {"start": starting} | {name: each * n for name, n in zip(_BOTH, counts, strict=True)}


def cost_of(command: Command, settings: dict, folder: Path, python: str, by_python: bool) -> Cost:
    if command.is_cold:
        shutil.rmtree(folder, ignore_errors=True)
    quantization = settings["quantization"] | {"precision": command.precision}
    outputs = [str(folder / command.name)] * command.writes
    # The config's paths start at its own folder.
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=".", encoding="utf-8") as config:
        yaml.safe_dump(settings | {"quantization": quantization}, config)
        config.flush()
        arguments = ["-m", "npucore", command.name, config.name, *(f"--out={o}" for o in outputs)]
        if by_python:
            call = f"import sys, npucore; npucore.{command.name}(*sys.argv[1:])"
            arguments = ["-c", call, config.name, *outputs]
        cache = folder / "cache"
        return measure([python, "-P", *arguments], may_be_unfit=True, NPUCORE_CACHE_DIR=cache)


def main(config: str, earlier_python: str, *names: str) -> None:
    print(f"| | Floor | Command | Python | Earlier | Share of it | Wall time |\n{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as scratch, variant(config, backends=["qnn"]) as settings:
        floor = floors(settings)
        ways = {"command": (sys.executable, False), "python": (sys.executable, True)}
        ways["earlier"] = earlier_python, False
        for name in names or COMMANDS:
            command = COMMANDS[name]
            ours, by_python, theirs = (
                cost_of(command, settings, Path(scratch, way), *how) for way, how in ways.items()
            )
            least = floor["start"] + sum(floor[split] for split in command.reads)
            seconds = least, ours.cpu_seconds, by_python.cpu_seconds, theirs.cpu_seconds
            cells = [f"{value:.2f}" for value in (*seconds, seconds[1] / seconds[3], ours.seconds)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
