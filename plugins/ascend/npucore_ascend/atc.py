"""atc's command line, and running it."""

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
    """Write the script, and run its commands if there is a CANN. Returns the .om's name, or ""."""
    shared = [
        f"--model={DEPLOY}",
        "--framework=5",
        "--output=model",
        *_model_flags(row, inputs, folder),
    ]
    commands = [["aoe", *shared, f"--job_type={job}"] for job in (1, 2) if row.options.tune]
    commands.append(["atc", *shared, f"--soc_version={row.target}"])
    lines = ['export TUNE_BANK_PATH="$PWD/bank"', "mkdir -p bank"] * row.options.tune
    (folder / SCRIPT).write_bytes(
        (_SCRIPT_START + "\n".join([*lines, *map(shlex.join, commands), ""])).encode()
    )
    (folder / SCRIPT).chmod(0o755)
    if cann is None:
        return "", {}
    # The tools litter their working folder, and take only plain characters in paths.
    (bench := Path("bench").absolute()).mkdir()
    (bank := bench / "bank").mkdir()
    for file in (*folder.glob(f"{DEPLOY}*"), *folder.glob("*.cfg")):
        shutil.copyfile(file, bench / file.name)
    for name, *arguments in commands:
        for stale in bench.glob("model*.om"):
            stale.unlink()
        if (
            tool := cann.tool(name, **({"TUNE_BANK_PATH": str(bank)} if row.options.tune else {}))
        ) is None:
            raise UnavailableError(f"this CANN has no {name}. Remove options.tune.")
        tool.run(*arguments, cwd=bench)
    # The name may have gained the host's system and processor.
    if (om := next(bench.glob("model*.om"), None)) is None:
        raise BackendError("atc reported success, but wrote no .om. See the log.")
    shutil.move(om, folder / "model.om")
    report = bench / "fusion_result.json"
    return "model.om", read_fusion_result(report) if report.is_file() else {}


def _model_flags(row: AscendRow, inputs: Sequence[TensorSpec], folder: Path) -> list[str]:
    options, axes = row.options, gear_axes(row.options)
    flags = [f"--precision_mode_v2={precision_mode_of(row)}"]
    if axes:  # A static model needs no shapes, and so its names need no quoting.
        sizes = ([-1 if at in axes else n for at, n in enumerate(spec.shape)] for spec in inputs)
        named = (
            f"{s.name}:{','.join(map(str, shape))}" for s, shape in zip(inputs, sizes, strict=True)
        )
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
    """The passes that took effect. Newer files hold a list of graphs, and older ones a graph."""
    content = json.loads(path.read_bytes())
    effects: dict[str, int] = {}
    for graph in content if isinstance(content, list) else [content]:
        for section in ("graph_fusion", "ub_fusion"):
            for name, counts in graph.get(section, {}).items():
                effects[name] = effects.get(name, 0) + int(counts.get("effect_times", 0))
    return {name: count for name, count in effects.items() if count}
