"""This module writes the command line of atc, CANN's compiler, and runs it."""

import json
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from npucore.sdk import BackendError, TensorSpec, UnavailableError
from npucore_ascend.bundle_files import AIPP, DEPLOY, KEEP, SCRIPT
from npucore_ascend.cann import Cann
from npucore_ascend.gears import gear_axes
from npucore_ascend.options import AscendRow, precision_mode_of

_SCRIPT_START = """\
#!/bin/sh
# Makes model.om. First source the CANN toolkit's set_env.sh.
set -eu
cd "$(dirname "$0")"
"""


def compile_deploy(
    row: AscendRow, cann: Cann | None, inputs: Sequence[TensorSpec], folder: Path
) -> tuple[str, dict[str, int]]:
    """Write the build script, and run its commands if CANN is installed.

    Return the name of the .om file, or "" if there is none, and the passes that took effect.
    """
    tunes = row.options.tune
    flags = [f"--model={DEPLOY}", "--framework=5", "--output=model"]
    flags += _model_flags(row, inputs, folder)
    commands = [["aoe", *flags, f"--job_type={job}"] for job in (1, 2)] if tunes else []
    commands.append(["atc", *flags, f"--soc_version={row.target}"])
    script = _SCRIPT_START + ('export TUNE_BANK_PATH="$PWD/bank"\nmkdir -p bank\n' if tunes else "")
    script += "".join(f"{shlex.join(command)}\n" for command in commands)
    (folder / SCRIPT).write_bytes(script.encode())
    (folder / SCRIPT).chmod(0o755)
    if cann is None:
        return "", {}

    # The tools litter their working folder, and take only plain characters in paths.
    workdir = Path("workdir").absolute()
    (workdir / "bank").mkdir(parents=True)
    for file in (*folder.glob(f"{DEPLOY}*"), *folder.glob("*.cfg")):
        shutil.copyfile(file, workdir / file.name)
    variables = {"TUNE_BANK_PATH": str(workdir / "bank")} if tunes else {}
    for name, *arguments in commands:
        for stale in workdir.glob("model*.om"):
            stale.unlink()
        tool = cann.tool(name, **variables)
        if tool is None:
            raise UnavailableError(f"this CANN has no {name}. Remove options.tune.")
        tool.run(*arguments, cwd=workdir)
    om = next(workdir.glob("model*.om"), None)  # atc may add the host's system to the name.
    if om is None:
        raise BackendError("atc reported success, but wrote no .om. See the log.")
    shutil.move(om, folder / "model.om")
    report = workdir / "fusion_result.json"
    return "model.om", read_fusion_result(report) if report.is_file() else {}


def _model_flags(row: AscendRow, inputs: Sequence[TensorSpec], folder: Path) -> list[str]:
    options, axes = row.options, gear_axes(row.options)
    flags = [f"--precision_mode_v2={precision_mode_of(row)}"]
    if axes:  # A static model needs no shapes, and so its names need no quoting.
        named = []
        for spec in inputs:
            sizes = ("-1" if axis in axes else str(size) for axis, size in enumerate(spec.shape))
            named.append(f"{spec.name}:{','.join(sizes)}")
        flags.append(f"--input_shape={';'.join(named)}")
    if options.batch_gears:
        flags.append(f"--dynamic_batch_size={','.join(map(str, options.batch_gears))}")
    if options.image_gears:
        flags.append(f"--dynamic_image_size={';'.join(f'{h},{w}' for h, w in options.image_gears)}")
    if (folder / KEEP).exists():
        flags.append(f"--keep_dtype={KEEP}")
    if (folder / AIPP).exists():
        flags += [f"--insert_op_conf={AIPP}", "--input_format=NCHW"]
    return flags


def read_fusion_result(path: Path) -> dict[str, int]:
    """Return how often each pass took effect. Newer files list graphs; older hold one."""
    content = json.loads(path.read_bytes())
    effects: dict[str, int] = {}
    for graph in content if isinstance(content, list) else [content]:
        for section in ("graph_fusion", "ub_fusion"):
            for name, counts in graph.get(section, {}).items():
                effects[name] = effects.get(name, 0) + int(counts.get("effect_times", 0))
    return {name: count for name, count in effects.items() if count}
