"""Finds the bundle behind what a user names: a bundle, an index of them, or a vendor's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from npucore.building.compile import Bundler
from npucore.commands.inspect import inspect
from npucore.config.rows.extensions import Extensions
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.recipes import named
from npucore.config.rows.resolve import ResolvedRow
from npucore.config.single import DEFAULT_TIMEOUT_S
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.backend import Row
from npucore.contracts.bundle import INDEX, MANIFEST, Bundle, Index, Manifest
from npucore.contracts.errors import InputError, UnavailableError, listed, unknown_name
from npucore.contracts.recipe import Recipe
from npucore.contracts.results import Inspection
from npucore.contracts.settings import Settings, explain
from npucore.data.feed import Feed
from npucore.discovery.registry import BACKENDS, code_digest, installed
from npucore.host.bundles import read_bundle
from npucore.host.cache import Cache
from npucore.host.digests import digest, file_digest
from npucore.host.progress import Progress
from npucore.runtime.workers.client import Workers
from npucore.vision.pipeline import Pipeline

_FOUND = "inspection.json"


class Locator:
    """Holds what the user chose at run time, which is laid over what the bundle was built with."""

    def __init__(
        self,
        target: str | None,
        options: Mapping[str, Any] | None,
        execute_on: ExecutedOn | None,
        timeout: float | None = None,
        base: Path = Path(),
    ) -> None:
        self._target, self._base = target, base
        self._options = dict(options or {})
        self._execute_on = execute_on
        self._timeout = timeout or DEFAULT_TIMEOUT_S

    def find(self, path: Path) -> tuple[ResolvedRow, Bundle]:
        if path.is_file():
            return self._adopt(path)
        if (path / INDEX).is_file() and not (path / MANIFEST).exists():
            path = self._pick(path)
        bundle = read_bundle(path)
        manifest = bundle.manifest
        plugins = _plugins(manifest.backend, manifest.extensions, path)
        job = self._job(
            manifest.backend, plugins, manifest.target, manifest.options, manifest.quantization
        )
        return job, bundle

    def _adopt(self, file: Path) -> tuple[ResolvedRow, Bundle]:
        """A bundle in the cache that has the file's own names and layouts, and float values."""
        cache, content = Cache(), digest(file_digest(file), file.suffix, code_digest("npucore"))
        entry = cache.fetch("inspected", content, lambda to: inspect(file).write(to / _FOUND))
        found = Inspection.read(entry.path / _FOUND)
        if found.backend is None:
            raise InputError(
                f"{file}: not a bundle or a compiled model. Use `npucore build` first."
            )
        plugins = _plugins(found.backend, {}, file)
        target = self._target or found.target or plugins.backend.default_target
        if target is not None:
            target = named(
                "target", target, list(plugins.backend.targets(self._validated(plugins, {})))
            )
        job = self._job(found.backend, plugins, target, {}, Recipe())
        inputs, outputs = (
            [
                s.model_copy(update={"dtype": "float32"}) if s.name in found.encodings else s
                for s in specs
            ]
            for specs in (found.inputs, found.outputs)
        )

        def produce(folder: Path) -> None:
            bundler = Bundler(job, {}, Pipeline(), Workers(folder.parent), Progress(enabled=False))
            bundler.adopt(file.absolute(), inputs, outputs, folder)

        key = digest(content, target, job.row.options.model_dump(mode="json"), plugins.code_digests)
        folder = cache.fetch("adopted", key, produce).path
        return job, Bundle(folder, Manifest.read(folder / MANIFEST))

    def _pick(self, folder: Path) -> Path:
        entries = Index.read(folder / INDEX).bundles
        rows = [(entry.backend, entry.target) for entry in entries]
        if len({backend for backend, _ in rows}) != 1 or len(set(rows)) < len(rows):
            choices = listed(entry.bundle for entry in entries) or "none"
            raise InputError(
                f"{folder}: the target alone does not tell its bundles apart: {choices}."
            )
        by_target = {entry.target: folder / Path(entry.bundle).name for entry in entries}
        plugins = _plugins(entries[0].backend, {}, folder)
        stored = Manifest.read(by_target[entries[0].target] / MANIFEST).options
        device = self._target and self._target.strip()
        return by_target[
            plugins.backend.pick(list(by_target), device, self._validated(plugins, stored))
        ]

    def _job(
        self,
        backend: str,
        plugins: Plugins,
        target: str | None,
        stored: Mapping[str, Any],
        recipe: Recipe,
    ) -> ResolvedRow:
        if self._execute_on not in {None, *plugins.backend.executes_on}:
            raise InputError(
                unknown_name("execute_on", self._execute_on, plugins.backend.executes_on)
            )
        options = self._validated(plugins, stored)
        row = Row(
            backend=backend,
            target=target,
            options=options,
            recipe=recipe,
            execute_on=self._execute_on,
        )
        return ResolvedRow(backend, row, plugins, timeout=self._timeout)

    def _validated(self, plugins: Plugins, stored: Mapping[str, Any]) -> Settings:
        try:
            return plugins.backend.options.model_validate(
                {**stored, **self._options}, context={"base": self._base}
            )
        except ValidationError as error:
            raise InputError(explain(error, under="options")) from None


def feed_of(manifest: Manifest) -> Feed:
    pipeline = Pipeline.parse(manifest.pipeline, Extensions(manifest.extensions).operators(), None)
    return Feed(pipeline, manifest.inputs, manifest.network_inputs)


def _plugins(backend: str, extensions: Mapping[str, Any], path: Path) -> Plugins:
    if backend not in installed(BACKENDS):
        raise UnavailableError(f'{path}: needs the backend "{backend}". Install its plugin.')
    return Plugins(backend, extensions)
