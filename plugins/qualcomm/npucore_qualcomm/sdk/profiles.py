"""Reads the output of `qnn-profile-viewer` and `snpe-diagview`."""

import csv
import re
import statistics
from collections import defaultdict
from typing import Literal

from npucore.sdk import BackendError, LayerTime

LAYER_SUFFIX = re.compile(r"(_token_\d+)?([: ]OpId_\d+)?( \((cycles|us)\))?\s*$")
"""What the profilers add to a node's name."""

_UNITS: dict[str, Literal["us", "cycles"]] = {"us": "us", "cycles": "cycles"}
_SNPE_LAYER = re.compile(r"^\s*(\d+): (?:(.+?) : )?(\d+) (us|cycles) : (\w+)", re.MULTILINE)


def _events(viewer_csv: str) -> list[list[str]]:
    """(message, value, unit, source, level, name). The file has other lines above its heading."""
    rows = ([cell.strip() for cell in row] for row in csv.reader(viewer_csv.splitlines()))
    return [[*row[1:6], ",".join(row[6:])] for row in rows if len(row) > 6 and row[0].isdigit()]


def qnn_inference_ms(viewer_csv: str) -> list[float]:
    """Each inference as the application sees it, the trip to the accelerator included."""
    return [
        float(value) / 1000
        for message, value, *kind, _ in _events(viewer_csv)
        if [message, *kind] == ["EXECUTE", "US", "NETRUN", "ROOT"]
    ]


def qnn_layers(viewer_csv: str) -> list[LayerTime]:
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for message, value, unit, _, level, name in _events(viewer_csv):
        if message in {"EXECUTE", "NODE"} and level == "SUB-EVENT" and unit.lower() in _UNITS:
            values[name, unit.lower()].append(float(value))
    return [
        LayerTime(node=name, value=statistics.mean(figures), unit=_UNITS[unit])
        for (name, unit), figures in values.items()
    ]


def snpe_mean_ms(diagview: str) -> float:
    if (total := re.search(r"Total Inference Time: *(\d+) us", diagview)) is None:
        raise BackendError("snpe-diagview printed no inference time. See the log.")
    return int(total[1]) / 1000


def snpe_layers(diagview: str, *, is_cpu_runtime: bool) -> list[LayerTime]:
    return [
        LayerTime(
            node=name or f"layer {number}",
            value=float(value),
            unit=_UNITS[unit],
            on_cpu=runtime == "CPU" and not is_cpu_runtime,
        )
        for number, name, value, unit, runtime in _SNPE_LAYER.findall(diagview)
    ]
