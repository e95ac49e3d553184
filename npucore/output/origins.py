"""Remember what each bundle and report of an output folder was made from."""

import hashlib
import json
from pathlib import Path
from typing import Self

from npucore.contracts.errors import InputError
from npucore.contracts.records import Document, Record
from npucore.contracts.seals import seal_of
from npucore.host.digests import digest
from npucore.host.files import replacing
from npucore.project.opening import Projects
from npucore.project.project import Project

_FILE = ".npucore-origins.json"


class Origin(Record):
    """Holds digests of all that a run's bundles depend on in its config."""

    source: str
    """The model, the pipeline and the calibration data."""
    rows: dict[str, str]
    """The settings of each row, by its name."""

    @classmethod
    def of(cls, projects: Projects) -> Self:
        """Return the origin of everything that is made from a config."""
        each = [cls._of_model(project) for project in projects]
        if not projects.file.entries:
            return each[0]
        # A change to one model must not outdate the bundles of the others.
        rows = {name: digest(one.source, row) for one in each for name, row in one.rows.items()}
        return cls(source="several models", rows=dict.fromkeys(projects.file.entries, "") | rows)

    @classmethod
    def _of_model(cls, project: Project) -> Self:
        calibration = project.calibration()
        rows = {row.name: "" for row in project.rows}
        for row in project.valid_rows:
            rows[row.name] = digest(
                [row.backend, row.target, row.given_options, row.recipe.model_dump(mode="json")],
                [row.is_auto, row.cuts, row.cpu_until, row.allow_cpu_fallback, row.fuse],
                *row.boundaries,
                *filter(None, [row.max_binary_mb]),
                row.precompiled and row.precompiled.name,
            )
        data = calibration.dataset.digest if calibration else None
        smaller = [model.digest for model in project.variants.values()][:-1]
        models = [project.source.digest, project.model.digest, *smaller]
        source = digest(*models, project.pipeline.dump(), data)
        return cls(source=source, rows=rows)

    def of_row(self, name: str) -> "Origin":
        """Return the origin of one row's bundle."""
        return Origin(source=self.source, rows={name: self.rows[name]})

    def contradicts(self, other: "Origin") -> bool:
        """Return True if the two differ in their source, or in a row that both have."""
        shared = self.rows.keys() & other.rows.keys()
        return self.source != other.source or any(self.rows[n] != other.rows[n] for n in shared)


class _Stored(Document):
    origins: dict[str, Origin] = {}
    checksums: dict[str, str] = {}
    """The content of each file as it was written, by which an edit shows."""


def _checksum(path: Path) -> str:
    """Return a checksum that new line endings, or a formatter's work on JSON, do not change."""
    if path.suffix == ".json":
        return seal_of(json.loads(path.read_bytes()))
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


class Origins:
    """The record of what npucore wrote into a folder, by name. It may lack any entry."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            stored = _Stored.read(folder / _FILE)
        except InputError:
            stored = _Stored()
        self._origins, self._checksums = dict(stored.origins), dict(stored.checksums)

    def of(self, name: str) -> Origin | None:
        """Return the origin of a file or a bundle, if it is known."""
        return self._origins.get(name)

    def is_edited(self, name: str) -> bool | None:
        """Return whether a file has changed since it was recorded, or None if it never was."""
        known = self._checksums.get(name)
        return None if known is None else known != _checksum(self._folder / name)

    def record(self, name: str, origin: Origin | None = None) -> None:
        """Remember a file's present content, and the origin of a file or bundle that is new."""
        if origin is not None:
            self._origins[name] = origin
        if (self._folder / name).is_file():
            self._checksums[name] = _checksum(self._folder / name)
        with replacing(self._folder / _FILE) as partial:
            _Stored(origins=self._origins, checksums=self._checksums).write(partial)
