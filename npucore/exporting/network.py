"""This module exports a bundle's network: each compiled part through its backend's `Exporter`."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from npucore.contracts.artifacts import Processor
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest
from npucore.contracts.errors import BackendError, InputError, listed
from npucore.contracts.shipping import Exported, Port, Provider, ShippedTensor
from npucore.contracts.tensors import TensorSpec
from npucore.exporting.description import Stage
from npucore.exporting.stages import StageWriter, shipped
from npucore.graph.files import copy_onnx, describe, read_onnx, true_inputs
from npucore.runtime.workers.client import RowWorker

ExportPart = Callable[[Bundle, Path], tuple[Exported, Processor]]
"""A function that writes one compiled part into a folder, and says which processor runs it."""


@dataclass(frozen=True)
class ExportedNetwork:
    """An exported network is a stage, with what its backend said about the compiled parts."""

    stage: Stage
    chips: Mapping[str, tuple[int, ...]]
    warnings: tuple[str, ...]


def by_backend(worker: RowWorker, bundle: Bundle, folder: Path) -> tuple[Exported, Processor]:
    """Export a part for its target."""
    manifest = bundle.manifest
    exported = worker.stages.export(path=bundle.path, folder=folder) or _as_compiled(bundle, folder)
    if not (folder / exported.file).is_file():
        raise BackendError(f"the exporter names a file that it did not write: {exported.file}.")
    names = [{tensor.name for tensor in side} for side in (manifest.inputs, manifest.outputs)]
    has_unknown_input = any(port.name not in names[0] for port in exported.inputs)
    if has_unknown_input or {port.name for port in exported.outputs} != names[1]:
        raise BackendError("the exporter's ports do not have the names of the bundle's tensors.")
    return exported, manifest.compiled.processor


def for_cpu(bundle: Bundle, folder: Path) -> tuple[Exported, Processor]:
    """Export the standard ONNX from which a part was compiled."""
    if bundle.manifest.model is None:
        raise InputError(f"{bundle.path}: has no ONNX model for the CPU. Leave out --cpu-fallback.")
    return _onnx_file(bundle.path / bundle.manifest.model, folder / "model.onnx"), "cpu"


def export_network(
    bundle: Bundle,
    export_part: ExportPart,
    root: Path,
    subfolder: Path,
    like: Stage | None = None,
) -> ExportedNetwork:
    """Write the network into `root / subfolder`. With `like`, it gets that stage's interface.

    Behind a fused step, the outputs have that step's names, as they do in `npucore run`.
    """
    manifest = bundle.manifest
    pieces = _export_pieces(bundle, export_part, root / subfolder)
    parts = [exported for _, exported, _ in pieces]
    readers = Counter(port.name for exported in parts for port in exported.inputs)
    quantized = [exported for exported in parts if exported.quantized_io]
    # A tensor that a second part reads stays float, so that each part gets what was measured.
    taken = {p.name: p for part in quantized for p in part.inputs if readers[p.name] == 1}
    given = {p.name: p for part in quantized for p in part.outputs if not readers[p.name]}
    inputs = [_in_form_of(spec, taken.get(spec.name)) for spec in manifest.inputs]
    outputs = [_in_form_of(spec, given.get(spec.name)) for spec in manifest.outputs]
    renamed = dict(zip((spec.name for spec in outputs), manifest.result_names, strict=False))

    def with_result_name(tensor: TensorSpec) -> dict[str, object]:
        return dict(tensor) | {"name": renamed.get(tensor.name, tensor.name)}

    writer = StageWriter("network", like.inputs if like else inputs, root, subfolder)
    for folder, exported, processor in pieces:
        ports = [Port.model_validate(with_result_name(port)) for port in exported.outputs]
        file = folder / exported.file
        writer.add_file(file, processor, exported.runs_with, exported.inputs, ports)
    results = [ShippedTensor.model_validate(with_result_name(tensor)) for tensor in outputs]
    warnings = [warning for exported in parts for warning in exported.warnings]
    in_float = [t.name for t in (*inputs, *results) if t.dtype.startswith("float")]
    if quantized and in_float:
        warnings.append(f"quantized_io leaves {listed(in_float)} in float, as the network needs.")
    chips = {name: ids for exported in parts for name, ids in exported.chips.items()}
    return ExportedNetwork(writer.finish(like.outputs if like else results), chips, tuple(warnings))


def _export_pieces(
    bundle: Bundle, export_part: ExportPart, folder: Path
) -> list[tuple[Path, Exported, Processor]]:
    """Return the folder, the description and the processor of each part, in order."""
    folder.mkdir(parents=True, exist_ok=True)
    if not bundle.manifest.parts:
        return [(folder, *export_part(bundle, folder))]
    pieces: list[tuple[Path, Exported, Processor]] = []
    for part in bundle.manifest.parts:
        source = bundle.path / part.path
        if part.on_cpu:
            pieces.append((folder, _onnx_file(source, folder / part.path), "cpu"))
        else:
            (folder / part.path).mkdir()
            compiled = Bundle(source, Manifest.read(source / MANIFEST))
            pieces.append((folder / part.path, *export_part(compiled, folder / part.path)))
    return pieces


def _in_form_of(spec: TensorSpec, port: Port | None) -> ShippedTensor:
    """Return the bundle's tensor with the port's integers, if it has any."""
    if port is None or port.encoding is None or not spec.dtype.startswith("float"):
        return shipped(spec)
    return shipped(spec).model_copy(update={"dtype": port.dtype, "encoding": port.encoding})


def _onnx_file(source: Path, destination: Path) -> Exported:
    copy_onnx(source, destination)
    model = read_onnx(destination)
    return Exported(
        file=destination.name,
        runs_with=Provider(),
        inputs=tuple(Port.of(describe(value)) for value in true_inputs(model)),
        outputs=tuple(Port.of(describe(value)) for value in model.graph.outputs),
    )


def _as_compiled(bundle: Bundle, folder: Path) -> Exported:
    """Copy the compiled files of a backend that has no exporter."""
    manifest = bundle.manifest
    if not manifest.compiled.files:
        raise BackendError("the bundle has no compiled file. Finish its build first.")
    for name in manifest.compiled.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle.path / name, folder / name)
    return Exported(
        file=manifest.compiled.files[0],
        runs_with=f"the vendor's runtime for {manifest.backend}",
        inputs=tuple(map(Port.of, manifest.inputs)),
        outputs=tuple(map(Port.of, manifest.outputs)),
    )
