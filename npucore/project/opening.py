"""Open a config: a project for each of its models that has rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from npucore.config.loading import ConfigFile, ConfigSource, LoadedConfig, load_config
from npucore.config.rows.row import InvalidRow, ResolvedRow
from npucore.contracts.errors import InputError, listed
from npucore.host.progress import Progress
from npucore.host.scratch import scratch_folder
from npucore.project.project import Project
from npucore.runtime.workers.client import Workers


@dataclass(frozen=True)
class Projects:
    """The projects of one config, on whose rows a command works."""

    file: ConfigFile
    each: Sequence[Project]
    progress: Progress
    run_notes: list[str]
    """The notes that are about no single model."""

    def __iter__(self) -> Iterator[Project]:
        return iter(self.each)

    @property
    def rows(self) -> list[ResolvedRow | InvalidRow]:
        """Return the rows of all models."""
        return [row for project in self for row in project.rows]

    @property
    def title(self) -> str:
        """Return the names of the models' files."""
        return listed(dict.fromkeys(project.config.model.name for project in self))

    @property
    def notes(self) -> tuple[str, ...]:
        """Return all that there is to note so far. A note on one of several models names it."""
        own = [
            ": ".join(filter(None, [project.loaded.name, note]))
            for project in self
            for note in project.notes
        ]
        return (*self.file.notes, *own, *self.run_notes)

    def require_rows(self) -> None:
        """Raise InputError if no model has a backend."""
        if not self.each:
            raise InputError(f"{self.file.title}: no model has a backend. Set backends.")


@contextmanager
def open_projects(
    source: ConfigSource, *, progress: bool, only_shapes: bool = False
) -> Iterator[Projects]:
    """Yield the opened config, and remove its scratch files and spare workers afterwards."""
    file = load_config(source)
    with _opened(file.with_rows, progress, Workers, only_shapes) as (each, bars):
        projects = Projects(file, each, bars, [])
        names = [row.name.casefold() for row in projects.rows]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"{file.title}: two rows are named {listed(twice)}. Rename one.")
        yield projects


@contextmanager
def open_project(
    source: ConfigSource | LoadedConfig, *, progress: bool, workers_type: type[Workers] = Workers
) -> Iterator[Project]:
    """Yield the project of one model."""
    (loaded,) = (
        [source] if isinstance(source, LoadedConfig) else load_config(source).models.values()
    )
    with _opened([loaded], progress, workers_type) as ((project,), _):
        yield project


@contextmanager
def _opened(
    configs: Sequence[LoadedConfig],
    progress: bool,
    workers_type: type[Workers],
    only_shapes: bool = False,
) -> Iterator[tuple[list[Project], Progress]]:
    with (
        scratch_folder() as scratch,
        closing(workers_type(scratch, reuses=True)) as workers,
        Progress(progress) as bars,
    ):
        opened = partial(Project, only_shapes=only_shapes)
        yield [opened(loaded, scratch, bars, workers) for loaded in configs], bars
