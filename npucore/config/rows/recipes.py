"""Holds a row's recipe to what its target and its model have."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from npucore.contracts.errors import InputError, listed, unknown_name
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import ALGORITHMS, Recipe, TargetRules
from npucore.contracts.settings import spelled


def named(kind: str, given: str, valid: list[str]) -> str:
    try:
        return spelled(kind, given, valid)
    except ValueError as error:
        raise InputError(str(error)) from None


def checked_recipe(
    recipe: Recipe, rules: TargetRules, methods: Sequence[str], target: str
) -> Recipe:
    """The recipe with its method and algorithms spelled as their quantizer does."""
    if refused := recipe.precisions - rules.precisions:
        allowed = [precision for precision in reversed(Precision) if precision in rules.precisions]
        raise InputError(
            f"{target} cannot run {listed(sorted(refused))}. Choose from: {listed(allowed)}."
        )
    if recipe.per_channel and not rules.per_channel_ops:
        raise InputError(f"{target} has no per-channel weights. Remove per_channel.")
    if not recipe.has_integers:
        return Recipe(
            precision=recipe.precision, overrides=recipe.overrides, method="minmax", algorithms=()
        )
    method, wanted = recipe.method, recipe.algorithms
    algorithms: Sequence[str] = ALGORITHMS
    if recipe.quantizer == "vendor":
        if not rules.vendor_methods:
            raise InputError(
                f"{target} has no quantizer of its vendor's. Remove quantizer: vendor."
            )
        if recipe.overrides or recipe.encodings:
            raise InputError(
                "quantizer: vendor takes no overrides or encodings. Remove one or the other."
            )
        methods, algorithms = rules.vendor_methods, rules.vendor_algorithms
        # Our defaults mean nothing to the vendor's tool.
        is_named = "method" in recipe.model_fields_set and method.casefold() != "minmax"
        method = method if is_named else methods[0]
        wanted = wanted if "algorithms" in recipe.model_fields_set else ()
    chosen = tuple(named("algorithm", name, list(algorithms)) for name in wanted)
    return recipe.model_copy(
        update={"method": named("method", method, list(methods)), "algorithms": chosen}
    )


def with_exact_overrides(recipe: Recipe, nodes: Mapping[str, str]) -> Recipe:
    """Expand globs. `nodes` maps each name that a user may give to the node that does its work."""
    overrides: dict[str, Precision] = {}
    for pattern, precision in recipe.overrides.items():
        matches = [pattern] if pattern in nodes else [n for n in nodes if fnmatchcase(n, pattern)]
        if not matches:
            raise InputError(f"quantization.overrides: {unknown_name('node', pattern, nodes)}")
        overrides |= {nodes[name]: precision for name in matches}
    return recipe.model_copy(update={"overrides": overrides})
