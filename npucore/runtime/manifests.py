"""Make a bundle's manifest, once a compiler has filled its folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Compiled, Latency
from npucore.contracts.bundle import FileEntry, Manifest, Part, QuantizerName
from npucore.contracts.errors import BackendError, listed
from npucore.contracts.latency import Workload
from npucore.contracts.plan import Encoding
from npucore.contracts.precision import Precision
from npucore.contracts.tensors import TensorSpec
from npucore.domains.domain import Domain
from npucore.domains.vision.fusing import result_names
from npucore.domains.vision.pipeline import Pipeline


@dataclass(frozen=True)
class ManifestWriter:
    """Holds what every manifest of one row has in common."""

    row: ResolvedRow
    pipeline: Pipeline
    versions: Mapping[str, str]
    domain: Domain = field(default_factory=Domain)

    def describe(
        self,
        files: Mapping[str, FileEntry],
        compiled: Compiled,
        *,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        network_inputs: Sequence[TensorSpec] | None = None,
        state: Mapping[str, str] | None = None,
        state_encodings: Mapping[str, Encoding] | None = None,
        precisions: Counter[Precision] | None = None,
        quantizer: QuantizerName | None = None,
        model: str | None = None,
        simulation: str | None = None,
        parts: Sequence[Part] = (),
        steps_on_cpu: Sequence[str] = (),
        estimate: Latency | None = None,
        workload: Workload | None = None,
        warnings: Sequence[str] = (),
    ) -> Manifest:
        """Return the manifest of a bundle, given the checksum of each file in its folder."""
        row = self.row
        # The recipe's own precision comes first, and then the most common.
        counts = Counter(precisions).most_common()
        counts.sort(key=lambda count: count[0] != row.recipe.precision)
        return Manifest(
            backend=row.backend,
            target=row.target,
            options=row.given_options,
            extensions=row.plugins.extensions,
            quantization=row.recipe,
            precisions=dict(counts),
            quantizer=quantizer,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            network_inputs=tuple(network_inputs or inputs),
            result_names=result_names(self.pipeline),
            pipeline=self.pipeline.dump(),
            model=model,
            simulation=simulation,
            parts=tuple(parts),
            steps_on_cpu=tuple(steps_on_cpu),
            state=dict(state or {}),
            state_encodings=dict(state_encodings or {}),
            **self.domain.manifest_keys,
            compiled=compiled,
            estimate=estimate,
            workload=workload,
            versions=dict(self.versions),
            warnings=tuple(dict.fromkeys((*warnings, *compiled.warnings))),
            files=dict(files),
        )


def require_usable(compiled: Compiled, folder: Path) -> None:
    """Raise BackendError if the compiler left a file out, or put no node on the accelerator."""
    missing = [name for name in compiled.files if not (folder / name).is_file()]
    if missing:
        raise BackendError(f"the compiler names files that it did not write: {listed(missing)}.")
    placement = compiled.placement
    if compiled.processor != "cpu" and placement and not placement.accelerator_nodes:
        raise BackendError(f"the {compiled.processor} took no node: all would run on the CPU.")
