"""One row's bundle, through the cache."""

from dataclasses import dataclass
from pathlib import Path

from npucore.building.compile import Bundler
from npucore.building.conversion import Converted, convert
from npucore.config.rows.failures import at_stage
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest
from npucore.contracts.errors import InputError
from npucore.host.digests import digest, file_digest
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project

_RECORD = "converted.json"


@dataclass(frozen=True)
class Built:
    bundle: Bundle
    was_cached: bool


class Builder:
    def __init__(self, project: Project, job: ResolvedRow) -> None:
        self._project = project
        self._job = job
        self._pipeline = project.pipeline.fusing(job.fuse)
        row = job.row
        with at_stage("setup"):
            self._rules = job.plugins.backend.rules(row)
            self._versions = project.versions | dict(job.plugins.backend.toolchain(row))
        self.key = digest(
            [project.model.digest, project.model_digest, job.cuts, job.allow_cpu_fallback],
            [row.backend, row.target, job.plugins.extensions, job.plugins.code_digests],
            [row.options.model_dump(mode="json"), row.recipe.model_dump(mode="json")],
            [path and _digest_of(path) for path in (row.recipe.encodings, job.precompiled)],
            [self._versions, self._pipeline.dump()],
        )

    def convert(self) -> Converted:
        """The model as the target needs it, and the verdicts on it. Needs no calibration."""
        project, job = self._project, self._job

        def produce(folder: Path) -> None:
            model = self._model()
            with (
                project.progress.step(f"{job.name}: checking"),
                project.workers.take(job) as worker,
            ):
                converted = convert(model, job, self._rules, self._pipeline, worker, folder)
            (folder / _RECORD).write_text(converted.model_dump_json(), encoding="utf-8")

        with at_stage("convert"):
            folder = project.cache.fetch("converted", self.key, produce).path
        converted = Converted.model_validate_json((folder / _RECORD).read_bytes())
        return converted.with_paths(folder, project.model)

    def converted(self) -> Converted:
        """What a build starts from."""
        job = self._job
        converted = self.convert() if job.needs_converter else Converted.as_it_is(self._model())
        with at_stage("convert"):
            converted.require_accepted()
        return converted

    def _model(self) -> Model:
        if (encodings := self._job.row.recipe.encodings) is None:
            return self._project.model
        from npucore.quant.aimet import read_aimet

        return self._project.model.model_copy(update={"imported": read_aimet(encodings)})

    def build(self, calibration: CachedCalibration | None) -> Built:
        project, job = self._project, self._job
        bundler = Bundler(job, self._versions, self._pipeline, project.workers, project.progress)
        if not project.is_runnable and not job.row.recipe.has_integers:
            calibration = None

        def produce(folder: Path) -> None:
            if job.precompiled is not None:
                bundler.adopt(job.precompiled, project.model.inputs, project.model.outputs, folder)
                return
            converted = self.converted()
            project.workers.prepare(job)
            bundler.compile(converted, calibration, folder)

        key = digest(self.key, calibration and calibration.dataset.digest)
        entry = project.cache.fetch("bundle", key, produce)
        return Built(Bundle(entry.path, Manifest.read(entry.path / MANIFEST)), entry.was_cached)


def _digest_of(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path in the config.")
    return file_digest(path)
