"""This script deploys the zoo's models with `precision: auto`, and prints the docs' table.

Beside each it puts FP16's estimated latency, and ONNX Runtime's QNN recipe on the same samples.
Each model's figures are kept in its folder, so the table can be made over several runs.

Usage: python benchmarks/zoo/run.py ZOO [MODEL ...]
"""

import json
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import yaml

import npucore
from npucore.contracts.bundle import MANIFEST, Manifest

# The HTP simulator takes from milliseconds to several minutes for a sample.
SAMPLES = {"silero": 256, "silero_16k": 256, "ocr_recogniser": 16, "magika": 16, "fastestdet": 16}
SAMPLES |= {"detr": 1, "dinov2": 1, "swin": 1}
TOO_SLOW_TO_SIMULATE = {"piper", "whisper_encoder"}
USUAL_SAMPLES = 4
HEADINGS = (
    "Model", "Recipe", "SQNR dB", "Samples", "ms", "FP16 ms", "ORT W8A8 dB, ms", "ORT W8A16 dB, ms"
)  # fmt: skip


def ours(config: dict) -> dict:
    start = time.perf_counter()
    (row,) = npucore.compare(config, "auto").results
    figures = {"seconds": time.perf_counter() - start, "error": row.error}
    if row.status == "ok":
        figures |= {"auto": row.auto.model_dump(), "metrics": row.metrics, "on": row.executed_on}
        figures |= {"ms": row.latency and row.latency.p50_ms, "cpu": row.placement.cpu_nodes}
    return figures


def fp16_ms(config: dict) -> float | None:
    in_fp16 = config | {"quantization": {"precision": "fp16"}, "verify": False}
    (row,) = npucore.build(in_fp16, "fp16").results
    estimate = row.bundle and Manifest.read(Path("fp16", row.bundle, MANIFEST)).estimate
    return estimate.p50_ms if estimate else None


def onnxruntime_recipe(bits: int, samples: int) -> str:
    """Its quantizer or the compiler may crash, so they get a process of their own."""
    script = Path(__file__).with_name("onnxruntime_recipe.py")
    command = [sys.executable, script, "npucore.yaml", str(bits), str(samples)]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = dict(line.split()[1:] for line in printed.splitlines() if line.startswith("RESULT"))
    return f"{found['dB']}, {found.get('ms', 'refused')}" if found else "fails"


def config_of(name: str) -> dict:
    config = yaml.safe_load(Path("npucore.yaml").read_bytes())
    config["backends"][0]["samples"] = SAMPLES.get(name, USUAL_SAMPLES)
    # The table prices recipes by the compiler's estimate, as it does the peer's.
    config["backends"][0].setdefault("options", {})["estimate_for"] = "qcs9100"
    if name in TOO_SLOW_TO_SIMULATE:
        config["backends"][0]["execute_on"] = "emulator"
    return config


def measure(name: str) -> dict:
    config = config_of(name)
    samples = config["backends"][0]["samples"]
    figures = ours(config) | {"samples": samples, "fp16_ms": fp16_ms(config)}
    return figures | {"peer": [onnxruntime_recipe(bits, samples) for bits in (8, 16)]}


def table_line(name: str, figures: dict) -> list[str]:
    def shown(milliseconds: float | None) -> str:
        return f"{milliseconds:.3g}" if milliseconds else "none"

    own = [f"fails: {figures['error']}", "", "", ""]
    if not figures["error"]:
        recipe = figures["auto"]["recipe"]
        recipe += f"; {figures['cpu']} nodes on the CPU" if figures["cpu"] else ""
        decibels = f"{figures['metrics']['sqnr_db']:.1f}"
        decibels += " (emulator)" if figures["on"] == "emulator" else ""
        own = [recipe, decibels, str(figures["samples"]), shown(figures["ms"])]
    return [name, *own, shown(figures["fp16_ms"]), *figures["peer"]]


def main(zoo: str, *names: str) -> None:
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for name in names or sorted(folder.name for folder in Path(zoo).iterdir()):
        kept = Path(zoo, name, "figures.json")
        if names or not kept.exists():
            with chdir(kept.parent):
                figures = measure(name)
            kept.write_text(json.dumps(figures, indent=1), encoding="utf-8")
        print(f"| {' | '.join(table_line(name, json.loads(kept.read_bytes())))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
