"""Define how a backend describes itself. Its stages come from its hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import InputError, listed, unknown_name
from npucore.contracts.latency import Predictor
from npucore.contracts.operators import Fusion
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.routes import Route
from npucore.contracts.settings import Settings

API_VERSIONS = (1,)
"""Every plugin API that a release has offered. One that is listed here is never removed."""

OptionsT = TypeVar("OptionsT", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class Row(Generic[OptionsT]):
    """One backend, target and recipe from the config, validated and with defaults set."""

    backend: str
    """The backend's name."""
    target: str | None
    """The chip, or None if the backend has no targets."""
    options: OptionsT
    """An instance of the backend's `options` class."""
    recipe: Recipe
    """The quantization settings. A stage gets their overrides as exact node names, not globs."""
    execute_on: ExecutedOn | None = None
    """The kind of machine that the user asked for, if any.

    A runtime that cannot provide it must raise `UnavailableError`, and never fall back.
    """
    allow_cpu_fallback: bool = False
    """Whether the compiler may leave nodes to a CPU. It lists them in `Placement.fallback`."""
    max_memory_bytes: int | None = None
    """The config's gate on working memory, for a compiler that can trade speed for it."""


class Backend(Generic[OptionsT]):
    """The class behind a `npucore.backends` entry point.

    A subclass sets `api_version`, overrides what it needs, and provides its stages through the
    hooks `npucore_compiler` and `npucore_runtime`, and optionally `npucore_converter`. Its methods
    run in the user's process, so they must be quick and load no vendor library.
    """

    api_version: ClassVar[int]
    """The plugin API that the backend was written for. Version 1 loads in every later release."""

    summary: ClassVar[str] = ""
    """One line for `npucore backends`."""
    options: ClassVar[type[Settings]] = Settings
    """The class that validates a row's `options`. Each of its fields needs a default."""
    default_target: ClassVar[str | None] = None
    """The target of a row that names none."""
    executes_on: ClassVar[tuple[ExecutedOn, ...]] = ("host",)
    """The values that a row's `execute_on` may have."""
    derived_files: ClassVar[tuple[str, ...]] = ()
    """Patterns for what users make from a bundle inside its folder, such as `*.compiled`.

    When the bundle is replaced by another, such files are moved out of the folder.
    """
    compiles_drafts: ClassVar[bool] = False
    """Whether `estimate` and `auto` may compile with placeholder ranges, to learn the costs."""
    is_bare_metal: ClassVar[bool] = False
    """True if the target cannot run npucore's runtime, so that an export has only its own files."""
    environment: ClassVar[Sequence[Sequence[str]]] = ()
    """The arguments of each `pip install` by which `npucore env` gets a toolkit that cannot share
    npucore's environment.
    """

    def targets(self, options: OptionsT) -> Mapping[str, str]:
        """Return a description of each valid `target`, by name. The default has no targets."""
        return {}

    def pick(self, built: Sequence[str], device: str | None, options: OptionsT) -> str:
        """Return the one of the `built` targets whose bundle should run on the chip `device`.

        If `device` is None, a backend may look for an attached chip. Raise `InputError` if no
        bundle fits. The default accepts only an exact match.
        """
        if device is None:
            raise InputError(f"choose among {listed(built)} with --target.")
        if device not in built:
            raise InputError(unknown_name("target", device, built))
        return device

    def routes(self) -> Sequence[Route]:
        """Return a route for each toolchain, whether or not it is installed, for `selftest`.

        Unlike the other methods, this one runs in a worker, so it may load a driver to find the
        attached chip. The default is one route, with the default target and options.
        """
        return [Route(name="default")]

    def validate(self, row: Row[OptionsT]) -> None:
        """Raise `InputError` if the row's options, target and recipe do not fit together."""

    def rules(self, row: Row[OptionsT]) -> TargetRules:
        """Return the target's arithmetic, which npucore's quantizer then keeps to."""
        return TargetRules()

    def takes_any_model(self, row: Row[OptionsT]) -> bool:
        """Return True if the converter would change nothing and refuse nothing for this row.

        A build then skips the converter.
        """
        return False

    def cannot_fuse(self, row: Row[OptionsT], fusion: Fusion) -> str | None:
        """Return a sentence that names a step of `fusion` that the target cannot run, and why.

        Return None if it can run them all. The steps reach the compiler as plain float ONNX nodes.
        """
        return None

    def predictor(self, row: Row[OptionsT]) -> Predictor | None:
        """Return the fitted costs from which the row's latency is predicted, if there are any.

        Without them, a row that no device times shows its compiler's estimate.
        """
        return None

    def toolchain(self, row: Row[OptionsT]) -> Mapping[str, str]:
        """Return the version of each tool that affects the bundle, by the tool's name.

        The versions are part of the bundle's cache key. Raise `UnavailableError` if a tool is
        missing, and say how to get it. If the row has a `python` of its own, this runs there.
        """
        return {}
