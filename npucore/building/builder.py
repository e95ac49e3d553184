"""This module takes one row through its stages. Every command builds through the `Builder` here."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from npucore.building.compile import compile_row
from npucore.building.converted import Converted
from npucore.building.quantize import QuantizedRow, quantize_row
from npucore.config.rows.failures import at_stage
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Review
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest
from npucore.contracts.errors import InputError
from npucore.contracts.records import updated
from npucore.host.digests import digest, file_digest
from npucore.project.project import Project
from npucore.runtime.manifests import ManifestWriter
from npucore.runtime.precompiled import bundle_precompiled
from npucore.runtime.sessions import Deployment


@dataclass(frozen=True)
class Built(Deployment):
    """This deployment also says whether its bundle came from the cache."""

    was_cached: bool


class Builder:
    """A builder converts, quantizes and compiles one row. It raises RowError if a stage fails."""

    def __init__(self, project: Project, row: ResolvedRow, *, verify: bool = True) -> None:
        self._verifies = verify and project.config.verify and project.is_runnable
        self._project = project
        self._row = row
        self._pipeline = project.pipeline.fusing(row.fuse)
        with at_stage("setup"):
            versions = project.versions | dict(row.plugins.backend.toolchain(row.for_plugins))
        self._manifests = ManifestWriter(row, self._pipeline, versions)
        self.key = digest(
            [project.model.digest, project.model_digest],
            [row.cuts, row.cpu_until, row.allow_cpu_fallback],
            [row.backend, row.target, row.plugins.extensions, row.plugins.code_digests],
            [row.options.model_dump(mode="json"), row.recipe.model_dump(mode="json")],
            [_digest_of(row.recipe.encodings), _digest_of(row.precompiled)],
            [versions, self._pipeline.dump()],
        )

    def check(self) -> Converted:
        """Return the converted model with a verdict on each node. This needs no calibration."""
        project, row = self._project, self._row

        def compute(folder: Path) -> Converted:
            from npucore.building.conversion import convert

            title = f"{row.name}: checking"
            with project.progress.step(title), project.workers.take(row) as worker:
                return convert(self._model(), row, self._pipeline, worker, folder)

        with at_stage("convert"):
            converted, folder = project.cache.fetch_value("converted", self.key, Converted, compute)
        rewrites = (*project.rewrites, *converted.rewrites)
        return updated(converted.with_paths(folder, project.model), rewrites=rewrites)

    def convert(self) -> Converted:
        """Return the converted model, or raise RowError if the target refuses some of its nodes."""
        if not self._row.needs_converter:
            unchecked = Converted.unsplit(self._model(), Review(verdicts=()))
            return updated(unchecked, rewrites=self._project.rewrites)
        converted = self.check()
        converted.require_accepted()
        return converted

    def build(self, ready: QuantizedRow | None = None) -> Built:
        """Return the row's bundle in the cache, and make it first if it is not there.

        `ready` is the row's recipe, quantized already. It serves if it is of the same graph.
        """
        project, row = self._project, self._row
        calibration = None if row.precompiled else project.calibration()
        if not project.is_runnable and not row.recipe.has_integers:
            calibration = None

        def produce(folder: Path) -> None:
            if row.precompiled is not None:
                inputs, outputs = project.model.inputs, project.model.outputs
                bundle_precompiled(
                    row.precompiled, inputs, outputs, self._manifests, project.workers, folder
                )
                return
            converted = self.convert()
            project.workers.start_ahead(row)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                if ready is not None and _graphs(ready.converted) == _graphs(converted):
                    quantized = replace(ready, converted=converted)
                else:
                    with project.progress.step(f"{row.name}: quantizing"):
                        quantized = quantize_row(
                            row, converted, self._pipeline, calibration, Path(scratch)
                        )
                with project.progress.step(f"{row.name}: compiling"):
                    project.workers.start_ahead(row, 2 if self._verifies else 1)
                    compile_row(quantized, self._manifests, project.workers, folder)
                if self._verifies:
                    from npucore.building.verification import verify_row

                    with project.progress.step(f"{row.name}: verifying"):
                        verify_row(project, row, quantized, folder)

        verification = [row.execute_on] if self._verifies else None
        key = digest(self.key, calibration.dataset.digest if calibration else None, verification)
        entry = project.cache.fetch("bundle", key, produce)
        bundle = Bundle(entry.path, Manifest.read(entry.path / MANIFEST))
        return Built(row, bundle, entry.was_cached)

    def _model(self) -> Model:
        encodings = self._row.recipe.encodings
        if encodings is None:
            return self._project.model
        from npucore.quant.aimet_reader import read_aimet

        return self._project.model.model_copy(update={"imported": read_aimet(encodings)})


def _graphs(converted: Converted) -> list[tuple[str, bool]]:
    return [(part.model.digest, part.on_cpu) for part in converted.parts]


def _digest_of(path: Path | None) -> str | None:
    if path is None:
        return None
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path in the config.")
    return file_digest(path)
