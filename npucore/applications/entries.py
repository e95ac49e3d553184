"""Load or build one model of an application."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from npucore.analysis.deploying import deployer_for_build
from npucore.applications.observed_loop import ObservedLoop
from npucore.building.builder import Builder
from npucore.config.keys import ModelEntry
from npucore.config.loading import ConfigFile, LoadedConfig
from npucore.config.rows.failures import is_unavailable
from npucore.config.rows.row import InvalidRow, ResolvedRow
from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.tensors import Sample
from npucore.data.closed_loop import ClosedLoop, cache_axes
from npucore.graph.sessions import ON_THIS_CPU
from npucore.project.opening import open_project
from npucore.project.project import Project
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.locate import Locator
from npucore.runtime.open import as_loaded
from npucore.runtime.sessions import Deployment


@dataclass(frozen=True)
class NamedModel:
    """One model of an application, which can be loaded in float or deployed."""

    name: str
    file: ConfigFile
    progress: bool

    @property
    def title(self) -> str:
        """Return the name of this model in messages."""
        return f"{self.file.title}: models.{self.name}"

    @property
    def config(self) -> ModelEntry:
        """Return the model's entry, as it was typed."""
        return self.file.entries[self.name]

    @property
    def loaded(self) -> LoadedConfig | None:
        """Return the model's whole config, if it has a float form."""
        return self.file.models.get(self.name)

    @property
    def is_deployed(self) -> bool:
        """Return False for a model that stays in float."""
        return bool(self.config.prebuilt or (self.loaded and self.loaded.config.backends))

    def in_float(self, on_input: Callable[[Sample], object] | None = None) -> LoadedBundle:
        """Return the user's own model on ONNX Runtime's CPU.

        `on_input` sees each of its inputs, and its steps as whole sequences.
        """
        assert self.loaded is not None
        without_rows = self.loaded.config.model_copy(update={"backends": [], "calibration": None})
        with open_project(
            replace(self.loaded, config=without_rows), progress=self.progress
        ) as project:
            project.require_runnable("an application in float")
            model = project.reference_model()
            preparer, outputs = project.preparer, project.model.outputs
            every_output = [spec for each in project.variants.values() for spec in each.outputs]
            leases = [project.cache]  # Variants and a tokenizer load from it on first use.
        if on_input is None or preparer.domain.makes_every_input:
            loop = ClosedLoop(model, preparer.steps, axes=cache_axes(preparer.steps, every_output))
            return as_loaded(self.title, model, ON_THIS_CPU, preparer, outputs, loop, leases.clear)

        def infer(sample: Sample) -> Sample:
            on_input(sample)
            return model(sample)

        loop = ObservedLoop(model, preparer.steps, on_input)
        return as_loaded(self.title, infer, ON_THIS_CPU, preparer, outputs, loop, loop.reset)

    def deployment(self) -> Deployment:
        """Return the model's bundle, and build it first if the cache lacks it."""
        if self.config.prebuilt:
            return self._locate(self.config.prebuilt)
        assert self.loaded is not None
        with (
            open_project(self.loaded, progress=self.progress) as project,
            deployer_for_build(project) as deployer,
        ):
            row = only_row(project)
            if isinstance(row, InvalidRow):
                raise row.error
            return Builder(project, deployer.chooser.resolve_auto(row)[0]).build()

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Add this entry's name to a BackendError."""
        try:
            yield
        except BackendError as error:
            kind = UnavailableError if is_unavailable(error) else BackendError
            raise kind(f"{self.title}: {error}") from error

    def _locate(self, path: Path) -> Deployment:
        config = self.config
        if not path.exists():
            raise InputError(f"{self.title}: {path} does not exist. Check the path.")
        locator = Locator(
            config.target, config.options, config.execute_on, config.timeout, self.file.base
        )
        try:
            with self.named_in_errors():
                found = locator.find(path)
        except InputError as error:
            raise InputError(f"{self.title}: {error}") from None
        backend = found.row.backend
        if config.backend and config.backend.lower() != backend.lower():
            raise InputError(
                f"{self.title}: {path} is for {backend}, not {config.backend}. Remove backend."
            )
        return Deployment(replace(found.row, name=self.name), found.bundle)


def only_row(project: Project) -> ResolvedRow | InvalidRow:
    """Return the row of a model that an application calls, or raise InputError if it has more."""
    first, *others = project.rows
    if others:
        raise project.loaded.fault("an application runs one row of each model. Keep only one.")
    return first


def models_of(file: ConfigFile, progress: bool) -> list[NamedModel]:
    """Return each model of a config with `models`."""
    if not file.entries:
        raise InputError(
            f"{file.title}: has no models key. For one model, use open_bundle or compare."
        )
    return [NamedModel(name, file, progress) for name in file.entries]
