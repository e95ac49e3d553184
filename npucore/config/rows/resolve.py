"""Turn a config's `backends` into named rows, before any work starts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from npucore.config.keys import RowConfig, folder_name
from npucore.config.loading import LoadedConfig
from npucore.config.rows.extensions import Extensions
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.recipes import valid_name
from npucore.config.rows.row import InvalidRow, ResolvedRow, make_row
from npucore.contracts.errors import InputError
from npucore.discovery.registry import BACKENDS, EXTENSIONS, installed


def resolve_extensions(loaded: LoadedConfig) -> Extensions:
    """Return the extensions that the config names, loaded and given their options."""
    options_by_name: dict[str, Any] = {}
    for entry in loaded.config.extensions:
        for name, options in ({entry: None} if isinstance(entry, str) else entry).items():
            with loaded.named_in_errors("extensions: "):
                options_by_name[valid_name("extension", name, installed(EXTENSIONS))] = options
    with loaded.named_in_errors():
        return Extensions(options_by_name, loaded.base)


def resolve_rows(
    loaded: LoadedConfig, extensions: Mapping[str, Any]
) -> list[ResolvedRow | InvalidRow]:
    """Return a row for each target of each entry in `backends`."""
    rows: list[ResolvedRow | InvalidRow] = []
    positions = []
    for position, entry in enumerate(loaded.config.backends):
        for target in entry.target or (None,):
            with loaded.named_in_errors(loaded.row_key(position)):
                rows.append(_resolve(entry, target, extensions, loaded))
            positions.append(position)
    names = _unique_names(rows, positions, loaded)
    return [replace(row, name=name) for row, name in zip(rows, names, strict=True)]


def _resolve(
    entry: RowConfig, target: str | None, extensions: Mapping[str, Any], loaded: LoadedConfig
) -> ResolvedRow | InvalidRow:
    backend = valid_name("backend", entry.backend, installed(BACKENDS))
    quantization = loaded.config.quantization.overlaid(entry.quantization)
    # A vendor's quantizer cannot be simulated, so the default cannot search with it.
    may_search = quantization.quantizer != "vendor" or "precision" in quantization.model_fields_set
    is_auto = quantization.is_auto and entry.precompiled is None and may_search
    try:
        with at_stage("setup"):
            row = make_row(
                Plugins(backend, extensions),
                target=target,
                options=entry.options,
                recipe=quantization.as_recipe(),
                is_auto=is_auto,
                execute_on=entry.execute_on,
                is_precompiled=entry.precompiled is not None,
                base=loaded.base,
                python=entry.python,
            )
    except RowError as error:
        return InvalidRow(backend, backend, target, error)
    memory_kb = loaded.config.gates.max_memory_kb
    row = replace(
        row,
        timeout=entry.timeout,
        samples=entry.samples,
        precompiled=entry.precompiled,
        allow_cpu_fallback=entry.allow_cpu_fallback,
        max_memory_bytes=None if memory_kb is None else int(memory_kb * 1000),
        cuts=entry.cuts,
        cpu_until=entry.cpu_until,
        boundaries=entry.boundaries,
        max_binary_mb=entry.max_binary_mb,
        fuse=entry.fuse,
        in_multi_target_index=len(entry.target) > 1,
    )
    if row.precompiled and (row.may_split or row.in_multi_target_index):
        raise InputError(
            "a precompiled file cannot be split or retargeted. Remove one or the other."
        )
    return row


def _unique_names(
    rows: Sequence[ResolvedRow | InvalidRow], positions: Sequence[int], loaded: LoadedConfig
) -> list[str]:
    """Name each row after its backend. Where names clash, add the target and then the precision.

    The rows of an entry of `models` start with its name, which is all of an only row's.
    """
    config = loaded.config
    entries = [config.backends[position] for position in positions]
    stems = [
        [loaded.name, row.backend] if len(rows) > 1 else [loaded.name or row.backend]
        for row in rows
    ]
    names = [e.name or "-".join(filter(None, stem)) for e, stem in zip(entries, stems, strict=True)]
    targets = [row.target for row in rows]
    precisions = [config.quantization.overlaid(entry.quantization).precision for entry in entries]
    for suffixes in (targets, precisions):
        uses = Counter(name.casefold() for name in names)
        for index, (entry, suffix) in enumerate(zip(entries, suffixes, strict=True)):
            may_change = not entry.name or len(entry.target) > 1
            if suffix and may_change and uses[names[index].casefold()] > 1:
                names[index] += f"-{suffix}"
    seen = set()
    for position, name in zip(positions, names, strict=True):
        try:
            if folder_name(name).casefold() in seen:
                raise ValueError(f'two rows are named "{name}". Set its name.')
        except ValueError as error:
            raise loaded.fault(str(error), loaded.row_key(position)) from None
        seen.add(name.casefold())
    return names
