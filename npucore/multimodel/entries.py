"""One model of an application, in float and as it is deployed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npucore.building.builder import Builder
from npucore.building.output_folder import OutputFolder
from npucore.building.publish import build_row, built_row
from npucore.config.multi_model import Entry, ModelsConfig, load_models_config
from npucore.config.rows.failures import RowError
from npucore.config.rows.resolve import InvalidRow, ResolvedRow
from npucore.config.single import Config, ConfigSource, Deployment, LoadedConfig, RowConfig
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.results import BuiltRow
from npucore.contracts.tensors import Sample
from npucore.data.feed import Feed
from npucore.data.spec import DataSpec
from npucore.graph.sessions import ON_THIS_CPU, OnnxSession, cpu_session
from npucore.project.project import Project, open_project
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.locate import Locator
from npucore.vision.pipeline import Pipeline

Deployed = tuple[ResolvedRow, Bundle]


@dataclass(frozen=True)
class Member:
    name: str
    entry: Entry
    config: ModelsConfig
    progress: bool

    @property
    def title(self) -> str:
        return f"{self.config.title}: models.{self.name}"

    @property
    def is_deployed(self) -> bool:
        return bool(self.entry.backend or self.entry.ready_made)

    @property
    def recording(self) -> Path | None:
        folder = self.config.content.calibration
        return folder and folder / self.name

    def in_float(self, tap: Callable[[Sample], object] = lambda inputs: None) -> LoadedBundle:
        """The user's own model on ONNX Runtime's CPU. `tap` sees each of its inputs."""
        with self._project(backends=[]) as project:
            project.require_runnable("an application in float")
            session = OnnxSession(cpu_session(project.reference), ON_THIS_CPU)
            inputs, outputs = project.model.inputs, project.model.outputs

        def infer(sample: Sample) -> Sample:
            tap(sample)
            return session.run([sample])[0]

        feed = Feed(Pipeline(), inputs, inputs)
        return LoadedBundle(self.title, infer, ON_THIS_CPU, feed, outputs, close=session.close)

    def deployed(self) -> Deployed:
        """Builds it, unless the cache has it."""
        if self.entry.ready_made:
            return self._located(self.entry.ready_made)
        with self._to_build() as project:
            if isinstance(job := project.jobs[0], InvalidRow):
                raise job.error
            return job, Builder(project, job).build(
                project.calibrating(project.calibration())
            ).bundle

    def build_into(self, out: OutputFolder) -> tuple[BuiltRow, Deployed | None]:
        """A backend's failure is the row's. What is built already stays where it is."""
        if self.entry.ready_made:
            job, found = self._located(self.entry.ready_made)
            return built_row(job.identity | {"name": self.name}, found.manifest), (job, found)
        with self._to_build() as project:
            row, bundle = build_row(
                project, project.jobs[0], project.calibrating(project.calibration()), out
            )
            built = project.jobs[0]
            return row, (built, bundle) if bundle and isinstance(built, ResolvedRow) else None

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except BackendError as error:
            is_absent = error.is_unavailable if isinstance(error, RowError) else False
            is_absent = is_absent or isinstance(error, UnavailableError)
            kind = UnavailableError if is_absent else BackendError
            raise kind(f"{self.title}: {error}") from error

    def _located(self, path: Path) -> Deployed:
        entry = self.entry
        if not path.exists():
            raise InputError(f"{self.title}: {path} does not exist. Check the path.")
        locator = Locator(
            entry.target, entry.options, entry.execute_on, entry.timeout, self.config.base
        )
        with self.named_in_errors():
            job, bundle = locator.find(path)
        for key, found in (("backend", job.row.backend), ("target", job.row.target)):
            # An index picks a bundle that fits the target, which may be another chip's.
            is_checked = key == "backend" or path == bundle.path
            if (
                is_checked
                and (named := getattr(entry, key))
                and named.lower() != str(found).lower()
            ):
                raise InputError(f"{self.title}: {path} is for {found}, not {named}. Remove {key}.")
        return job, bundle

    def _to_build(self) -> AbstractContextManager[Project]:
        entry, recording = self.entry, self.recording
        keys = {key: getattr(entry, key) for key in Deployment.model_fields}
        target = (entry.target,) if entry.target else ()
        row = RowConfig.model_construct(
            backend=str(entry.backend), name=self.name, target=target, **keys
        )
        calibration = entry.calibration
        recipe = self.config.content.quantization.overlaid(entry.quantization)
        if calibration is None and recording and recording.exists():
            calibration = DataSpec(path=recording)
        elif calibration is None and recording and recipe.has_integers and not entry.precompiled:
            raise InputError(
                f"{self.title}: it is quantized, but {recording} has no samples. "
                "Write them with npucore.record, in an application that calls this model."
            )
        return self._project(backends=[row], calibration=calibration)

    def _project(self, **keys: Any) -> AbstractContextManager[Project]:
        shared = self.config.content
        assert self.entry.model
        config = Config.model_construct(
            model=self.entry.model,
            shapes=self.entry.shapes,
            quantization=shared.quantization,
            extensions=shared.extensions,
            **keys,
        )
        loaded = LoadedConfig(config, self.title, self.config.base, numbers_rows=False)
        return open_project(loaded, progress=self.progress)


def members_of(source: ConfigSource, progress: bool) -> list[Member]:
    config = load_models_config(source)
    return [Member(name, entry, config, progress) for name, entry in config.content.models.items()]
