"""Make a row. A config and a bundle both get theirs from `make_row`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from npucore.config import DEFAULT_TIMEOUT_S
from npucore.config.rows.failures import RowError
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.recipes import checked_recipe, valid_name
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.backend import Row
from npucore.contracts.errors import InputError, listed
from npucore.contracts.latency import Predictor
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.settings import Settings
from npucore.contracts.stages import Quantizer, Runtime, Sketcher
from npucore.host.environments import interpreter_for
from npucore.host.keys import key_of
from npucore.results.rows import AutoChoice

if TYPE_CHECKING:
    import onnx_ir as ir

_NOT_IN_THE_BUNDLE = {"name", "plugins", "timeout", "samples", "execute_on", "python"}
_NOT_IN_THE_BUNDLE |= {"is_auto", "choice", "in_multi_target_index"}
UNFUSED_SUFFIX = " (unfused)"
"""The suffix for the copy of a row that runs without fusion. No user's row can have it."""


class RowIdentity(TypedDict):
    """The keys that open every result of a row."""

    name: str
    backend: str
    target: str | None


@dataclass(frozen=True, kw_only=True)
class ResolvedRow(Row[Any]):
    """Adds the plugins that serve a `Row`, and the settings that the core reads."""

    name: str
    plugins: Plugins
    timeout: float = DEFAULT_TIMEOUT_S
    samples: int | None = None
    precompiled: Path | None = None
    python: Path | None = None
    """The interpreter of the row's workers, if it is not this one."""
    cuts: tuple[str, ...] = ()
    cpu_until: tuple[str, ...] = ()
    boundaries: tuple[str, ...] = ()
    max_binary_mb: float | None = None
    fuse: tuple[str, ...] = ()
    is_auto: bool = False
    """True if the config leaves the precision to a search, which starts at `recipe`."""
    choice: AutoChoice | None = None
    """The result of that search. Once there is one, `recipe` is the chosen recipe."""
    in_multi_target_index: bool = False
    """True if the row's entry in the config listed several targets."""

    @property
    def identity(self) -> RowIdentity:
        """Return the row's name, backend and target."""
        return RowIdentity(name=self.name, backend=self.backend, target=self.target)

    @property
    def digest(self) -> str:
        """Return a digest of all that decides the row's bundle. A new field counts by default."""
        own = [getattr(self, f.name) for f in fields(self) if f.name not in _NOT_IN_THE_BUNDLE]
        return key_of(
            own, self.recipe.encodings, self.plugins.extensions, self.plugins.code_digests
        )

    @property
    def for_plugins(self) -> Row[Any]:
        """Return the plain `Row`, which is all that a plugin may depend on."""
        return Row(**{field.name: getattr(self, field.name) for field in fields(Row)})

    @property
    def rules(self) -> TargetRules:
        """Return the types and the limits of the row's target."""
        return self.plugins.backend.rules(self.for_plugins)

    @property
    def arithmetic(self) -> Callable[..., Any] | None:
        """Return the target's own rounding for the emulator, if its plugins know it."""
        return self.plugins.arithmetic(self.for_plugins)

    @property
    def predictor(self) -> Predictor | None:
        """Return the costs from which the row's latency is predicted, if its backend has any."""
        return self.plugins.backend.predictor(self.for_plugins)

    @property
    def is_cut(self) -> bool:
        """Return True if the row names places at which the model is split."""
        return bool(self.cuts or self.cpu_until or self.boundaries)

    @property
    def binary_limit(self) -> float | None:
        """Return the most bytes that one compiled file may have, by the row or by the chip."""
        limits = [limit for limit in (self.max_binary_mb, self.rules.max_binary_mb) if limit]
        return 1e6 * min(limits) if limits else None

    @property
    def can_cut_binaries(self) -> bool:
        """Return True if the row's plan is npucore's own, so that each part can get its share."""
        from npucore.quant.engine import Engine

        return self.recipe.quantizer != "vendor" and type(self.quantizer()) is Engine

    @property
    def may_split(self) -> bool:
        """Return True if the row lets the model have several parts."""
        return self.is_cut or self.allow_cpu_fallback

    @property
    def needs_converter(self) -> bool:
        """Return False if the converter would change nothing and refuse nothing."""
        if (
            self.is_cut
            or self.binary_limit
            or self.plugins.extensions
            or self.plugins.implements("npucore_target_passes")
        ):
            return True
        return not self.plugins.backend.takes_any_model(self.for_plugins)

    @property
    def has_runtime(self) -> bool:
        """Return False for a backend that only compiles."""
        return self.plugins.implements("npucore_runtime")

    @property
    def given_options(self) -> dict[str, Any]:
        """Return the options that the user set, as JSON."""
        options: Settings = self.options
        return options.model_dump(mode="json", exclude_unset=True)

    def legalise(self, model: "ir.Model") -> bool:
        """Run the target's own passes on `model`, and return True if one changed it."""
        changes = [run(model) for run in self.plugins.target_passes(self.for_plugins)]
        return any(changes)

    def quantizer(self) -> Quantizer:
        """Return the quantizer that the plugins choose for this row."""
        return self.plugins.quantizer(self.for_plugins, self.rules)

    def sketcher(self) -> Sketcher:
        """Return what gives the row's model its final types, without calibration."""
        from npucore.quant.engine import Engine

        quantizer = self.quantizer()
        return quantizer if isinstance(quantizer, Sketcher) else Engine(self.recipe, self.rules)

    def runtime(self) -> Runtime:
        """Return the runtime that the plugins choose for this row."""
        return self.plugins.runtime(self.for_plugins)


@dataclass(frozen=True)
class InvalidRow:
    """A row whose plugin did not load. Every command reports it as failed."""

    name: str
    backend: str
    target: str | None
    error: RowError

    @property
    def identity(self) -> RowIdentity:
        """Return the row's name, backend and target."""
        return RowIdentity(name=self.name, backend=self.backend, target=self.target)


def make_row(
    plugins: Plugins,
    *,
    target: str | None,
    options: Mapping[str, Any],
    recipe: Recipe,
    execute_on: ExecutedOn | None = None,
    is_precompiled: bool = False,
    is_auto: bool = False,
    base: Path = Path(),
    python: Path | None = None,
) -> ResolvedRow:
    """Return a row that is named after its backend, or raise InputError if it is not valid.

    Paths in `options` start at `base`. A precompiled file is not held to the recipe.
    """
    backend, name = plugins.backend, plugins.backend_name
    parsed_options = plugins.parse_options(options, base)
    target = target or backend.default_target
    if target:
        target = valid_name("target", target, backend.targets(parsed_options))
    if execute_on not in {None, *backend.executes_on}:
        raise InputError(
            f"{name} cannot execute on {execute_on}. "
            f"Set execute_on to one of: {listed(backend.executes_on)}."
        )
    row = ResolvedRow(
        name=name,
        plugins=plugins,
        backend=name,
        target=target,
        options=parsed_options,
        recipe=recipe,
        execute_on=execute_on,
        is_auto=is_auto,
        python=interpreter_for(name, python),
    )
    if is_auto:
        at_least = _first_to_try(recipe, row.rules)
        usable = [p for p in Precision if p in row.rules.precisions and p.is_at_least(at_least)]
        recipe = recipe.model_copy(update={"precision": next(iter(usable), recipe.precision)})
        row = replace(row, recipe=recipe)
    backend.validate(row.for_plugins)
    if is_precompiled:
        return row
    methods = list(plugins.range_methods())
    return replace(row, recipe=checked_recipe(recipe, row.rules, methods, target or name))


def _first_to_try(recipe: Recipe, rules: TargetRules) -> Precision:
    """Return the least precision that `auto` tries: 4-bit weights are worth it only in blocks."""
    if recipe.quantizer == "vendor":
        raise InputError("precision: auto needs npucore's quantizer. Remove quantizer: vendor.")
    if recipe.block_size is None:
        return Precision.W8A8
    return Precision.W4A16 if rules.block_sizes else Precision.W8A16
