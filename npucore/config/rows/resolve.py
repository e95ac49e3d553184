"""From the config's `backends` to rows that are known to make sense, before any work starts."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from npucore.config.rows.extensions import Extensions
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.recipes import checked_recipe, named
from npucore.config.single import LoadedConfig, RowConfig
from npucore.contracts.backend import Row
from npucore.contracts.errors import InputError, listed
from npucore.contracts.settings import explain, spelled
from npucore.discovery.registry import BACKENDS, EXTENSIONS, installed

# A name is a folder, so it must be one on every system.
_SAFE_NAME = re.compile(r"\w(?:[\w.+ -]{0,62}[\w+-])?")
_RESERVED_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(log|json|html)")
UNFUSED = " (unfused)"
"""Ends the name of a fused row's twin, and cannot end a user's."""


@dataclass(frozen=True)
class ResolvedRow:
    """A row, with the plugins that serve it and how it is to be run."""

    name: str
    row: Row[Any]
    plugins: Plugins
    timeout: float
    samples: int | None = None
    precompiled: Path | None = None
    allow_cpu_fallback: bool = False
    cuts: tuple[str, ...] = ()
    fuse: tuple[str, ...] = ()
    is_indexed: bool = False
    """It is one of several targets that one entry of the config named."""

    @property
    def needs_converter(self) -> bool:
        is_plain = not (self.cuts or self.plugins.extensions)
        return not (is_plain and self.plugins.backend.takes_any_model(self.row))

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "backend": self.row.backend, "target": self.row.target}


@dataclass(frozen=True)
class InvalidRow:
    """A row whose plugin would not load."""

    name: str
    backend: str
    target: str | None
    error: RowError

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "backend": self.backend, "target": self.target}


def resolve_extensions(loaded: LoadedConfig) -> Extensions:
    given: dict[str, Any] = {}
    try:
        for entry in loaded.config.extensions:
            for name, options in ({entry: None} if isinstance(entry, str) else entry).items():
                given[spelled("extension", name, installed(EXTENSIONS))] = options
        return Extensions(given, loaded.base)
    except ValueError as error:
        raise loaded.fault(f"extensions: {error}") from None
    except InputError as error:
        raise loaded.fault(str(error)) from None


def resolve_rows(
    loaded: LoadedConfig, extensions: dict[str, Any]
) -> list[ResolvedRow | InvalidRow]:
    config = loaded.config
    backends = installed(BACKENDS)
    jobs: list[ResolvedRow | InvalidRow] = []
    positions = []
    for position, entry in enumerate(config.backends):
        for target in entry.target or (None,):
            try:
                backend = named("backend", entry.backend, backends)
                jobs.append(_job(entry, backend, target, extensions, loaded))
            except InputError as error:
                raise loaded.row_fault(position, str(error)) from None
            positions.append(position)
    names = _names(jobs, positions, loaded)
    return [replace(job, name=name) for job, name in zip(jobs, names, strict=True)]


def _job(
    entry: RowConfig,
    backend: str,
    target: str | None,
    extensions: dict[str, Any],
    loaded: LoadedConfig,
) -> ResolvedRow | InvalidRow:
    try:
        with at_stage("setup"):
            plugins = Plugins(backend, extensions)
            row = _row(entry, backend, target, plugins, loaded)
    except RowError as error:
        return InvalidRow(backend, backend, target, error)
    if entry.precompiled and (entry.cuts or entry.allow_cpu_fallback or len(entry.target) > 1):
        raise InputError(
            "a precompiled file cannot be split or retargeted. Remove one or the other."
        )
    return ResolvedRow(
        backend,
        row,
        plugins,
        is_indexed=len(entry.target) > 1,
        **entry.model_dump(
            include={"timeout", "samples", "precompiled", "allow_cpu_fallback", "cuts", "fuse"}
        ),
    )


def _row(
    entry: RowConfig, name: str, target: str | None, plugins: Plugins, loaded: LoadedConfig
) -> Row[Any]:
    backend = plugins.backend
    try:
        options = backend.options.model_validate(entry.options, context={"base": loaded.base})
    except ValidationError as error:
        raise InputError(explain(error, under="options")) from None
    if target := target or backend.default_target:
        target = named("target", target, list(backend.targets(options)))
    if entry.execute_on not in {None, *backend.executes_on}:
        raise InputError(
            f"{name} cannot execute on {entry.execute_on}. "
            f"Set execute_on to one of: {listed(backend.executes_on)}."
        )
    recipe = loaded.config.quantization.overlaid(entry.quantization)
    row = Row(
        backend=name, target=target, options=options, recipe=recipe, execute_on=entry.execute_on
    )
    backend.validate(row)
    if entry.precompiled:
        return row
    return replace(
        row,
        recipe=checked_recipe(
            recipe, backend.rules(row), list(plugins.range_methods()), target or name
        ),
    )


def folder_name(name: str) -> str:
    if not _SAFE_NAME.fullmatch(name) or _RESERVED_NAME.fullmatch(name):
        raise ValueError(
            f'the name "{name}" cannot be a folder here. '
            "Use up to 64 letters, digits, dashes and dots."
        )
    return name


def _names(
    jobs: list[ResolvedRow | InvalidRow], positions: list[int], loaded: LoadedConfig
) -> list[str]:
    """The backend's name; where that clashes, with the target, then with the precision."""
    entries = [loaded.config.backends[position] for position in positions]
    names = [entry.name or job.name for entry, job in zip(entries, jobs, strict=True)]
    targets = [job.identity["target"] for job in jobs]
    precisions = [loaded.config.quantization.overlaid(e.quantization).precision for e in entries]
    may_grow = [not entry.name or len(entry.target) > 1 for entry in entries]
    for details in (targets, precisions):
        uses = Counter(name.casefold() for name in names)
        names = [
            f"{name}-{detail}" if detail and grows and uses[name.casefold()] > 1 else name
            for name, detail, grows in zip(names, details, may_grow, strict=True)
        ]
    seen = set()
    for position, name in zip(positions, names, strict=True):
        try:
            folder_name(name)
        except ValueError as error:
            raise loaded.row_fault(position, str(error)) from None
        if name.casefold() in seen:
            raise loaded.row_fault(position, f'two rows are named "{name}". Set its name.')
        seen.add(name.casefold())
    return names
