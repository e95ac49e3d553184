"""Fills a folder with a bundle: quantize, compile, and write the manifest."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from npucore.building.conversion import Converted
from npucore.building.fusion import fuse_into
from npucore.config.rows.failures import at_stage
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Compiled, Latency, Model, Placement, Quantized
from npucore.contracts.bundle import MANIFEST, Manifest, Part
from npucore.contracts.errors import BackendError, counted, listed
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import TargetRules
from npucore.contracts.tensors import TensorSpec
from npucore.host.digests import index_folder
from npucore.host.progress import Progress
from npucore.host.tensor_files import write_arrays
from npucore.host.worker import Worker
from npucore.project.calibration import CachedCalibration
from npucore.runtime.timing import sum_of_parts
from npucore.runtime.workers.client import Workers
from npucore.vision.fusing import result_names
from npucore.vision.pipeline import Pipeline

# With our plan as overrides, a vendor's tool calibrates only the tensors that it adds.
_SAMPLES_BESIDE_A_PLAN = 16


@dataclass(frozen=True)
class Bundler:
    job: ResolvedRow
    versions: Mapping[str, str]
    pipeline: Pipeline
    workers: Workers
    progress: Progress
    estimates: bool = True

    def adopt(
        self, file: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], folder: Path
    ) -> None:
        with at_stage("compile"), self.workers.take(self.job) as worker:
            reply = worker.call("adopt", file=file, inputs=inputs, outputs=outputs, folder=folder)
            compiled = _checked(reply, folder)
        self._write(folder, compiled, inputs=inputs, outputs=outputs, precisions={}, quantizer=None)

    def compile(
        self, converted: Converted, calibration: CachedCalibration | None, folder: Path
    ) -> None:
        if len(converted.parts) == 1:
            self._compile_one(converted.whole, calibration, converted.review.warnings, folder)
            return
        manifests, parts = {}, []
        for index, part in enumerate(converted.parts):
            name = f"part-{index}"
            if part.on_cpu:
                name = _bring(part.model.path, folder).name
            else:
                (folder / name).mkdir()
                earlier = [other.model for other in converted.parts[:index]]
                view = calibration and replace(
                    calibration, earlier=earlier, part=part.model, whole=converted.whole
                )
                manifests[name] = self._compile_one(part.model, view, (), folder / name)
            inputs = tuple(spec.name for spec in part.model.inputs)
            parts.append(Part(path=name, on_cpu=part.on_cpu, inputs=inputs))
        self._join(converted, parts, manifests, folder)

    def _compile_one(
        self,
        model: Model,
        calibration: CachedCalibration | None,
        warnings: Sequence[str],
        folder: Path,
    ) -> Manifest:
        job = self.job
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with at_stage("quantize"), self.progress.step(f"{job.name}: quantizing"):
                quantized = job.plugins.quantizer(job.row).quantize(
                    model, calibration, Path(scratch)
                )
                rules = job.plugins.backend.rules(job.row)
                require_supported_precisions(quantized, rules, job.row.target or job.row.backend)
                quantized = fuse_into(quantized, self.pipeline, rules, Path(scratch))
                if quantized.fusion and calibration:
                    calibration = calibration.feeding(self.pipeline, quantized.source.inputs)
            return self.deploy(model, quantized, calibration, warnings, folder)

    def deploy(
        self,
        model: Model,
        quantized: Quantized,
        calibration: CachedCalibration | None,
        warnings: Sequence[str],
        folder: Path,
    ) -> Manifest:
        """Compile what the quantizer made of `model`."""
        job, recipe = self.job, self.job.row.recipe
        with tempfile.TemporaryDirectory() as scratch:
            with at_stage("quantize"):
                quantized = _into_bundle(quantized, folder).model_copy(
                    update={"samples": self._write_samples(calibration, Path(scratch))}
                )
            with (
                at_stage("compile"),
                self.progress.step(f"{job.name}: compiling"),
                self.workers.take(job) as worker,
            ):
                compiled = _checked(
                    worker.call("compile", quantized=quantized, folder=folder), folder
                )
                estimate, problems = (
                    estimate_of(worker, quantized) if self.estimates else (None, [])
                )
        precisions = Counter(quantized.plan.precisions.values())
        if "fp32" in recipe.precisions and "fp16" in precisions and "fp32" not in precisions:
            problems.append(f"{job.row.target} has no float32 arithmetic, and computes in float16.")
        is_imported = model.imported is not None and recipe.quantizer == "npucore"
        return self._write(
            folder,
            compiled,
            warnings=(*warnings, *quantized.warnings, *problems),
            inputs=quantized.source.inputs,
            outputs=quantized.source.outputs,
            network_inputs=model.inputs,
            result_names=result_names(self.pipeline),
            precisions=self._ordered(precisions),
            quantizer=("imported" if is_imported else recipe.quantizer)
            if recipe.has_integers
            else None,
            model=quantized.model.path.name,
            simulation=quantized.simulation and quantized.simulation.path.name,
            estimate=estimate,
        )

    def _ordered(self, precisions: Counter[Any]) -> dict[Any, int]:
        """The recipe's own precision first, if any node has it, and then the commonest."""
        return dict(
            sorted(
                precisions.most_common(),
                key=lambda entry: entry[0] != self.job.row.recipe.precision,
            )
        )

    def _write_samples(
        self, calibration: CachedCalibration | None, folder: Path
    ) -> tuple[Path, ...]:
        row = self.job.row
        is_vendors = row.recipe.quantizer == "vendor"
        is_wanted = is_vendors or self.job.plugins.backend.rules(row).wants_samples
        if calibration is None or not is_wanted or not row.recipe.has_integers:
            return ()
        files: list[Path] = []
        for sample in islice(calibration.samples(), None if is_vendors else _SAMPLES_BESIDE_A_PLAN):
            files.append(folder / f"sample-{len(files)}.npz")
            write_arrays(files[-1], sample)
        return tuple(files)

    def _join(
        self,
        converted: Converted,
        parts: Sequence[Part],
        manifests: Mapping[str, Manifest],
        folder: Path,
    ) -> None:
        on_cpu = [node for part in converted.parts if part.on_cpu for node in part.model.nodes]
        first = next(iter(manifests.values()))
        shipped = [f"{name}/{file}" for name, m in manifests.items() for file in m.compiled.files]
        costs, precisions = Counter[str](), Counter[str]()
        for manifest in manifests.values():
            costs.update(manifest.compiled.costs)
            precisions.update(manifest.precisions)
        accelerated = (
            0 if first.compiled.processor == "cpu" else len(converted.whole.nodes) - len(on_cpu)
        )
        compiled = Compiled(
            files=(*shipped, *sorted(path.name for path in folder.glob("*.onnx*"))),
            processor=first.compiled.processor,
            placement=Placement(
                accelerator_nodes=accelerated,
                cpu_nodes=len(converted.whole.nodes) - accelerated,
                fallback=tuple(on_cpu),
                parts=len(parts),
                crossing_bytes=converted.crossing_bytes,
            ),
            costs=dict(costs),
        )
        estimates = [m.estimate for m in manifests.values() if m.estimate]
        self._write(
            folder,
            compiled,
            warnings=(
                *converted.review.warnings,
                *(w for m in manifests.values() for w in m.warnings),
            ),
            inputs=converted.whole.inputs,
            outputs=converted.whole.outputs,
            precisions=self._ordered(precisions),
            quantizer=first.quantizer,
            parts=parts,
            estimate=sum_of_parts(estimates) if len(estimates) == len(manifests) else None,
        )

    def _write(
        self, folder: Path, compiled: Compiled, warnings: Sequence[str] = (), **facts: Any
    ) -> Manifest:
        row = self.job.row
        manifest = Manifest(
            backend=row.backend,
            target=row.target,
            options=row.options.model_dump(mode="json", exclude_unset=True),
            extensions=self.job.plugins.extensions,
            quantization=row.recipe,
            pipeline=self.pipeline.dump(),
            compiled=compiled,
            versions=dict(self.versions),
            warnings=tuple(dict.fromkeys((*warnings, *compiled.warnings))),
            files=index_folder(folder),
            **{"network_inputs": facts["inputs"]} | facts,
        )
        manifest.write(folder / MANIFEST)
        return manifest


def require_supported_precisions(quantized: Quantized, rules: TargetRules, target: str) -> None:
    """Raise BackendError if the plan leaves a node at a precision that the target lacks.

    `check` cannot know this, because real ranges decide which nodes stay in float.
    """
    plan = {node: Precision(name) for node, name in quantized.plan.precisions.items()}
    has_floats = rules.integer_layers is not None or not all(p.is_integer for p in rules.precisions)
    for precision in sorted(set(plan.values()) - rules.precisions):
        if has_floats and not precision.is_integer:
            continue
        nodes = [node for node in plan if plan[node] == precision]
        missing = precision if precision.is_integer else "float"
        problem = (
            f"{target} has no {missing} arithmetic, but quantizing left "
            f"{counted(len(nodes), 'node')} in {precision}: {listed(nodes)}."
        )
        remedy = "Change those nodes, run them on the CPU with cuts, or choose another target."
        raise BackendError(" ".join([problem, *quantized.warnings, remedy]))


def _bring(path: Path, folder: Path) -> Path:
    for file in (path, path.with_name(f"{path.name}.data")):
        if file.exists() and not (folder / file.name).exists():
            shutil.copyfile(file, folder / file.name)
    return folder / path.name


def _into_bundle(quantized: Quantized, folder: Path) -> Quantized:
    """Put the quantized ONNX and its encodings where the compiler is promised them."""

    def moved(model: Model | None) -> Model | None:
        return model and model.model_copy(update={"path": _bring(model.path, folder)})

    return quantized.model_copy(
        update={
            "model": moved(quantized.model),
            "simulation": moved(quantized.simulation),
            "encodings": quantized.encodings and _bring(quantized.encodings, folder),
        }
    )


def _checked(reply: object, folder: Path) -> Compiled:
    compiled = Compiled.model_validate(reply)
    if missing := [name for name in compiled.files if not (folder / name).is_file()]:
        raise BackendError(f"the compiler names files that it did not write: {listed(missing)}.")
    if (
        compiled.processor != "cpu"
        and compiled.placement
        and not compiled.placement.accelerator_nodes
    ):
        raise BackendError(f"the {compiled.processor} took no node: all would run on the CPU.")
    return compiled


def estimate_of(worker: Worker, quantized: Quantized) -> tuple[Latency | None, list[str]]:
    """A bundle is still good without an estimate, so a failure here is only a warning."""
    try:
        reply = worker.call("estimate", quantized=quantized)
    except BackendError as error:
        if not worker.is_idle:  # A crash or a timeout may not recur, so it must not be cached.
            raise
        return None, [f"No latency estimate: {error}"]
    if reply is None:
        return None, []
    estimate = Latency.model_validate(reply)
    if estimate.source == "measured":
        raise BackendError("the compiler labelled its estimate as measured.")
    return estimate, []
