"""Run Vela, and read its output file and its reports."""

import csv
import io
import math
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npucore import sdk
from npucore_ethosu.options import EthosuRow, sections_of
from npucore_ethosu.systems import config_file, read_system
from npucore_litert.writer import SIGNATURE, Subgraph, serialised

SOURCE, OUTPUT = "model.tflite", "model_vela.tflite"
_NPU_OPERATOR = b"ethos-u"
_REMEDIES = {
    "Invalid configuration of": "Choose an options.memory_mode that suits options.system_config.",
    "(?i)exceed.*(memory|size|limit)": "Try options.optimise: size, or a smaller input.",
}


class InvalidNodeError(sdk.BackendError):
    """Vela gave up on the whole model because of one node."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f'"{node}": {reason}')
        self.refusal = {node: reason}


@dataclass(frozen=True)
class Compilation:
    """What Vela made of a model."""

    on_cpu: dict[str, str]
    """Vela's reason for each node that has an operator which stays on the CPU."""
    costs: dict[str, int]
    layer_costs: dict[str, dict[str, int]]
    milliseconds: float
    megahertz: float
    memory: dict[str, int]
    """The bytes that an application reserves: for the `arena`, and for any `cache` beside it."""


def compile_with_vela(row: EthosuRow, subgraph: Subgraph, folder: Path) -> Compilation:
    """Write Vela's input, its output and its reports into `folder`."""
    (folder / SOURCE).write_bytes(serialised({SIGNATURE: subgraph}))
    vela = sdk.Tool([sys.executable, "-P", "-m", "ethosu.vela"], remedies=_REMEDIES)
    try:
        printed = vela.run(SOURCE, *_flags(row), cwd=folder, makes=folder / OUTPUT)
    except sdk.BackendError as error:
        invalid = re.search(r"'(.*)' Does not have valid TFLite Semantics\. (.*)", str(error))
        if invalid and invalid[1] in subgraph.nodes:
            reason = invalid[2].strip("- ").removesuffix(", Failed to parse TFLite file")
            raise InvalidNodeError(
                subgraph.nodes[invalid[1]], f"Vela refuses it: {reason}"
            ) from error
        _, gave_up, cause = str(error).rpartition("RuntimeError: ")
        raise sdk.CrashError(f"Vela failed: {cause}.") if gave_up else error from None
    model = schema.ModelT.InitFromPackedBuf((folder / OUTPUT).read_bytes(), 0)
    (summary,) = _rows(next(folder.glob("model_summary_*.csv")).read_text(encoding="utf-8"))
    buffers = {_name(tensor): _bytes(tensor) for tensor in model.subgraphs[0].tensors}
    memory = {"arena": _planned_bytes(model), "cache": buffers.get("scratch_fast", 0)}
    costs = {
        "cycles": round(float(summary["cycles_total"])),
        "peak_sram_bytes": round(1024 * float(summary["sram_memory_used"])),
        "flash_bytes": (folder / OUTPUT).stat().st_size,
    }
    if summary["feature_map_storage_area"] == "DRAM":
        costs["dram_arena_bytes"] = memory["arena"]
    return Compilation(
        on_cpu=_left_to_the_cpu(model, subgraph, printed),
        costs=costs,
        layer_costs=_layer_costs(folder / "model_debug.xml", subgraph),
        milliseconds=1e3 * float(summary["inference_time"]),
        megahertz=float(summary["core_clock"]) / 1e6,
        memory=memory,
    )


def _flags(row: EthosuRow) -> list[object]:
    flags: list[object] = ["--accelerator-config", row.target, "--config", config_file(row)]
    for key, name in sections_of(row).items():
        flags += [f"--{key.replace('_', '-')}", name]
    flags += ["--optimise", row.options.optimise.title(), "--output-dir", "."]
    if row.max_memory_bytes is not None and row.options.optimise == "performance":
        chips = float(read_system(row)["memory_mode"].get("arena_cache_size", math.inf))
        flags += ["--arena-cache-size", int(min(row.max_memory_bytes, chips))]
    return [*flags, "--enable-debug-db"]


def _left_to_the_cpu(model: Any, subgraph: Subgraph, printed: str) -> dict[str, str]:
    reasons = dict(re.findall(r"ofm: '(.*)'\nReason: (.*)", printed))
    graph, nodes, found = model.subgraphs[0], subgraph.nodes, {}
    for operator in graph.operators or ():
        if model.operatorCodes[operator.opcodeIndex].customCode != _NPU_OPERATOR:
            name = _name(graph.tensors[operator.outputs[0]])
            reason = reasons.get(name, "It has no such operator")
            found[nodes.get(name, name)] = f"Vela leaves it to the CPU: {reason}"
    return found


def _layer_costs(database: Path, subgraph: Subgraph) -> dict[str, dict[str, int]]:
    tables = {t.get("name"): _rows(t.text or "") for t in ElementTree.parse(database).getroot()}
    weights = {row["id"]: row["weight_total_bytes"] for row in tables.get("perf_debug", ())}
    sources = {row["id"]: int(row["ext_key"]) for row in tables.get("source", ())}
    layers: dict[str, Counter[str]] = defaultdict(Counter)
    for row in tables.get("perf", ()):
        if 0 <= (position := sources.get(row["source_id"], -1)) < len(subgraph.operators):
            own = layers[subgraph.operators[position].node]
            own["cycles"] += int(row["op_cycles"])
            own["peak_sram_bytes"] = max(own["peak_sram_bytes"], int(row["staging_usage"]))
            own["flash_bytes"] += int(weights.get(row["id"]) or 0)
    return {node: dict(own) for node, own in layers.items()}


def _planned_bytes(model: Any) -> int:
    """Return the end of the last tensor in the plan that Vela leaves for the interpreter."""
    tensors, ends = model.subgraphs[0].tensors, [0]
    for entry in model.metadata or ():
        if entry.name == b"OfflineMemoryAllocation":
            offsets = model.buffers[entry.buffer].data.view("<i4")[3:].tolist()
            planned = zip(offsets, tensors, strict=False)
            ends += [at + _bytes(t) for at, t in planned if at >= 0 and _name(t) != "scratch_fast"]
    return max(ends)


def _bytes(tensor: Any) -> int:
    types = {number: name for name, number in vars(schema.TensorType).items() if name.isupper()}
    shape = () if tensor.shape is None else tensor.shape.tolist()
    return int(np.dtype(types[tensor.type].lower()).itemsize * math.prod(shape))


def _name(tensor: Any) -> str:
    return str(tensor.name.decode())


def _rows(table: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(table.strip())))
