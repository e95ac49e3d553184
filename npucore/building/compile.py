"""Compile one graph of a row, in each variant that has it, into a bundle."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from npucore.building.model_files import copy_quantized
from npucore.building.parts import QuantizedPart
from npucore.config.rows.failures import at_stage
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Compiled, Latency, Model, Quantized
from npucore.contracts.bundle import MANIFEST, FileEntry, Manifest, QuantizerName, Variant
from npucore.contracts.errors import BackendError, listed
from npucore.contracts.precision import Precision
from npucore.contracts.program import SOLE
from npucore.contracts.records import updated
from npucore.host.digests import index_folder
from npucore.host.memory import make_room_after
from npucore.host.tensor_files import write_arrays
from npucore.latency.planned import as_quantized
from npucore.runtime.manifests import ManifestWriter, require_usable
from npucore.runtime.workers.client import RowWorker, Workers

# With our plan as overrides, a vendor's tool calibrates only the tensors that it adds.
_SAMPLES_BESIDE_A_PLAN = 16
_UNSHARED = "This row's compiler shares no weights, so each variant has a copy."


class PartCompiler:
    """Compiles the parts of one row. It raises RowError if the compiler fails."""

    def __init__(
        self, manifests: ManifestWriter, workers: Workers, *, with_estimate: bool = True
    ) -> None:
        self._manifests = manifests
        self._workers = workers
        self._with_estimate = with_estimate

    def compile(
        self, parts: Mapping[str, QuantizedPart], folder: Path, suffix: str = ""
    ) -> dict[str, Variant]:
        """Write the files into `folder`, and return where each variant is, with its manifest.

        `suffix` sets the names of the graphs apart from those of the row's other binaries.
        """
        together = self._together(parts, folder, suffix)
        if together is not None:
            return {name: Variant(folder=".", manifest=one) for name, one in together.items()}
        variants, warnings = {}, (_UNSHARED,) if len(parts) > 1 else ()
        for name, part in parts.items():
            (folder / name).mkdir()
            manifest = self.compile({SOLE: part}, folder / name)[SOLE].manifest
            manifest.write(folder / name / MANIFEST)
            manifest = updated(manifest, warnings=(*warnings, *manifest.warnings))
            variants[name] = Variant(folder=name, manifest=manifest)
        return variants

    def _together(
        self, parts: Mapping[str, QuantizedPart], folder: Path, suffix: str
    ) -> dict[str, Manifest] | None:
        """Return None, with `folder` as it was, if the compiler cannot share weights."""
        row, before = self._manifests.row, set(folder.iterdir())
        labels = {name: name and name + suffix for name in parts}
        with at_stage("compile"), self._workers.take(row) as worker:
            placed = copy_quantized(
                {labels[n]: part.quantized for n, part in parts.items()}, folder
            )
            for name, label in labels.items():
                samples = _write_samples(row, parts[name], worker.process.folder, label)
                placed[label] = updated(placed[label], samples=samples)
            compiled = worker.stages.compile(variants=placed, folder=folder)
            if compiled is None:
                for path in set(folder.iterdir()) - before:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                return None
            if missing := [label for label in placed if label not in compiled]:
                raise BackendError(f"the compiler left out the variants {listed(missing)}.")
            for label in placed:
                require_usable(compiled[label], folder)
            estimates = {
                label: estimate_latency(worker, quantized, compiled[label])
                for label, quantized in placed.items()
                if self._with_estimate
            }
        files = index_folder(folder)
        return {
            name: self._describe(
                replace(parts[name], quantized=placed[label]),
                compiled[label],
                files,
                *estimates.get(label, (None, [])),
            )
            for name, label in labels.items()
        }

    def _describe(
        self,
        part: QuantizedPart,
        compiled: Compiled,
        files: Mapping[str, FileEntry],
        estimate: Latency | None,
        problems: Sequence[str],
    ) -> Manifest:
        row, quantized = self._manifests.row, part.quantized
        warnings = [*quantized.warnings, *problems]
        precisions = Counter(quantized.plan.precisions.values())
        asks_for_float32 = Precision.FP32 in row.recipe.precisions
        if asks_for_float32 and precisions[Precision.FP16] and not precisions[Precision.FP32]:
            warnings.append(f"{row.target} has no float32 arithmetic, and computes in float16.")
        pipeline = self._manifests.pipeline.fusing([*part.fused_steps])
        return replace(self._manifests, pipeline=pipeline).describe(
            files,
            compiled,
            inputs=quantized.source.inputs,
            outputs=quantized.source.outputs,
            network_inputs=part.float_model.inputs,
            state=part.float_model.state,
            state_encodings=quantized.plan.state_encodings(part.float_model.state),
            precisions=precisions,
            quantizer=_quantizer_name(row, part.float_model),
            model=quantized.model.path.name,
            simulation=quantized.simulation.path.name if quantized.simulation else None,
            estimate=estimate,
            workload=as_quantized(quantized, row.recipe, row.rules).workload(),
            warnings=warnings,
        )


def estimate_latency(
    worker: RowWorker, quantized: Quantized, compiled: Compiled | None
) -> tuple[Latency | None, list[str]]:
    """Return the compiler's estimate and any warnings. A bundle is still good without one."""
    try:
        estimate = (compiled and compiled.estimate) or worker.stages.estimate(quantized=quantized)
    except BackendError as error:
        if not worker.process.is_idle:  # A crash or a timeout may not recur, so it is not cached.
            raise
        return None, [f"No latency estimate: {error}"]
    if estimate is not None and estimate.source == "measured":
        raise BackendError("the compiler labelled its estimate as measured.")
    return estimate, []


def _quantizer_name(row: ResolvedRow, model: Model) -> QuantizerName | None:
    if not row.recipe.has_integers:
        return None
    if model.imported is not None and row.recipe.quantizer == "npucore":
        return "imported"
    return row.recipe.quantizer


def _write_samples(row: ResolvedRow, part: QuantizedPart, scratch: Path, name: str) -> list[Path]:
    """Write the samples that the vendor's tools need, if any, and return their files."""
    by_vendor = row.recipe.quantizer == "vendor"
    needs_samples = row.recipe.has_integers and (by_vendor or row.rules.wants_samples)
    if part.calibration is None or not needs_samples:
        return []
    files: list[Path] = []
    for sample in islice(part.calibration.samples(), None if by_vendor else _SAMPLES_BESIDE_A_PLAN):
        files.append(scratch / f"npucore-calibration-{name}{len(files)}.npz")
        write_arrays(files[-1], sample)
    make_room_after(part.float_model.path)  # A model with state was run to get them.
    return files
