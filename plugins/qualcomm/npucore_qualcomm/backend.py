"""Define the part of a backend that is the same for QNN and SNPE."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from npucore.sdk import (
    AndroidDevice,
    Backend,
    Converter,
    Fusion,
    InputError,
    Predictor,
    Route,
    Runtime,
    TargetRules,
    UnavailableError,
    file_digest,
    hookimpl,
    listed,
    unknown_name,
)
from npucore_qualcomm.arithmetic import arithmetic_of
from npucore_qualcomm.native import appbuilder, provider
from npucore_qualcomm.runtime import QualcommRuntime
from npucore_qualcomm.sdk.android import detect_chip
from npucore_qualcomm.sdk.dry_run import check_with_converter
from npucore_qualcomm.sdk.installation import HOW_TO_POINT, Sdk, find_sdk
from npucore_qualcomm.sdk.net_run import NetRunSession
from npucore_qualcomm.target import host
from npucore_qualcomm.target.options import (
    NodeCheck,
    QualcommOptions,
    QualcommRow,
    on_hexagon,
    runtime_of,
    soc_of,
    vtcm_mb_of,
)
from npucore_qualcomm.target.rules import rules_of
from npucore_qualcomm.target.timings import predictor_of
from npucore_qualcomm.wheel.node_check import check_with_htp, second_opinion

_WITHOUT_SDK = ("wheel", "appbuilder")


class QualcommBackend(Backend[QualcommOptions], ABC):
    """Chooses its toolchain and supplies its stages."""

    api_version = 1
    options = QualcommOptions
    # A Snapdragon can compile only for itself.
    default_target = host.own_chip({}) or "sm8650"
    executes_on = ("device", "vendor_simulator", "emulator")
    derived_files = ("sdk/*", "*.dlc", "*.bin")

    runtimes: ClassVar[tuple[str, ...]]
    toolchains: ClassVar[tuple[str, ...]]
    net_run: ClassVar[type[NetRunSession]]

    @abstractmethod
    def converters(self, row: QualcommRow) -> tuple[str, ...]:
        """Return the SDK tools that could convert this row's model, the preferred one first."""

    @abstractmethod
    def sdk_only_feature(self, row: QualcommRow) -> str | None:
        """Return the name of what the row asks for that the wheel cannot give, or None."""

    def node_checks(self, row: QualcommRow) -> list[NodeCheck]:
        """Return the checks that ask the row's toolchain about each node."""
        sdk = self.sdk_of(row)
        if sdk is not None:
            by_converter = partial(check_with_converter, sdk, self.converter_of(row, sdk))
            return [second_opinion, by_converter] if _has_second_opinion(row) else [by_converter]
        return [check_with_htp] if self.uses_wheel(row) and runtime_of(row) == "htp" else []

    @hookimpl
    def npucore_converter(self, row: QualcommRow) -> Converter:
        from npucore_qualcomm.converter import QualcommConverter  # ONNX is slow to import.

        return QualcommConverter(row, self.node_checks(row))

    @hookimpl
    def npucore_target_passes(self, row: QualcommRow) -> list[Callable[[Any], bool]]:
        from npucore_qualcomm.target.passes import add_concat_barriers, widen_byte_casts

        return [widen_byte_casts, *([add_concat_barriers] if runtime_of(row) == "htp" else [])]

    @hookimpl
    def npucore_arithmetic(self, row: QualcommRow) -> Callable[..., Any] | None:
        return arithmetic_of(row, by_wheel=self._is_by_wheel(row))

    @hookimpl
    def npucore_runtime(self, row: QualcommRow) -> Runtime:
        return QualcommRuntime(row, self.net_run)

    def targets(self, options: QualcommOptions) -> Mapping[str, str]:
        return {name: str(soc) for name, soc in options.all_socs.items()}

    def routes(self) -> list[Route]:
        chip = None
        with suppress(UnavailableError):  # The run on the device then says what is missing.
            chip = detect_chip(AndroidDevice.find(), QualcommOptions())
        # `script` builds nothing, and `auto` and QNN's `sdk` only choose among the others.
        names = [name for name in self.toolchains if name not in {"auto", "script"}]
        return [
            Route(
                name=name,
                target=None if name == "appbuilder" else chip,
                options={"toolchain": name},
                executes_on=("device", "emulator") if name == "appbuilder" else None,
            )
            for name in names
            if name != "sdk" or "qairt" not in names
        ]

    def validate(self, row: QualcommRow) -> None:
        options = row.options
        soc, runtime = soc_of(row), runtime_of(row)
        for key, given, valid in (
            ("runtime", runtime, self.runtimes),
            ("toolchain", options.toolchain, self.toolchains),
        ):
            if given not in valid:
                problem = f"{row.backend} has no {given}, only {listed(valid)}."
                raise InputError(f"options.{key}: {problem}")
        if on_hexagon(row) and (runtime == "htp") != soc.has_htp:
            raise InputError(f"options.runtime: {row.target} has no {runtime}. Remove this key.")
        # The library takes any size, and the binary then fails to load on the chip.
        if vtcm_mb_of(row) > soc.vtcm_mb:
            raise InputError(f"options.vtcm_mb: {row.target} has {soc.vtcm_mb} MB. Ask for less.")
        feature = self._needs_sdk(row)
        if _has_blocks(row) and (feature or options.toolchain not in {"auto", *_WITHOUT_SDK}):
            raise InputError(
                f"weights in blocks need toolchain: wheel, and not {feature or options.toolchain}. "
                "Remove that, or use w8a16."
            )
        if feature and options.toolchain in _WITHOUT_SDK:
            raise InputError(f"options.toolchain: {feature} needs the SDK, not the wheel.")

    def sdk_of(self, row: QualcommRow) -> Sdk | None:
        """Return the SDK that builds this row, or None if the wheel or a script does."""
        choice = row.options.toolchain
        if choice in {*_WITHOUT_SDK, "script"} or _has_blocks(row):
            return None
        sdk = find_sdk(row.options, *self.converters(row))
        is_named = choice != "auto" or row.options.sdk_root is not None
        feature = f"toolchain {choice}" if is_named else self._needs_sdk(row)
        if sdk is None and feature:
            raise UnavailableError(
                f"{feature} needs Qualcomm's SDK, with {self.converters(row)[0]}. {HOW_TO_POINT} "
                "Or set options.toolchain: script, to finish elsewhere."
            )
        return sdk

    def uses_wheel(self, row: QualcommRow) -> bool:
        """Return True if the libraries in Qualcomm's wheel build this row."""
        return row.options.toolchain != "script" and self.sdk_of(row) is None

    def converter_of(self, row: QualcommRow, sdk: Sdk | None) -> str:
        """Return the preferred converter that the SDK has. A script takes the first."""
        return next(tool for tool in self.converters(row) if sdk is None or sdk.has(tool))

    def rules(self, row: QualcommRow) -> TargetRules:
        return rules_of(row, by_wheel=self._is_by_wheel(row))

    def _is_by_wheel(self, row: QualcommRow) -> bool:
        with suppress(UnavailableError):  # The row fails later, where its tools are asked for.
            return self.uses_wheel(row)
        return False

    def cannot_fuse(self, row: QualcommRow, fusion: Fusion) -> str | None:
        steps = [step.name for step in (*fusion.before, *fusion.after)]
        if "nms" in steps:
            return "nms has inner shapes that depend on the data, which Qualcomm's runtimes refuse."
        if on_hexagon(row) and not soc_of(row).fp16:
            return f"{steps[0]} needs float arithmetic, which {row.target} does not have."
        return None

    def predictor(self, row: QualcommRow) -> Predictor | None:
        return predictor_of(row)

    def toolchain(self, row: QualcommRow) -> Mapping[str, str]:
        versions = {}
        for package in row.options.op_packages:
            files = (package.config, package.converter_library, package.host_library)
            for file in filter(None, files):
                if not file.is_file():
                    raise InputError(f"options.op_packages: {file} does not exist. Check the path.")
                versions[file.name] = file_digest(file)[:12]
        if sdk := self.sdk_of(row):
            converter = self.converter_of(row, sdk)
            if _has_second_opinion(row):
                versions |= provider.versions()
            return versions | {converter: sdk.fingerprint(converter)}
        if row.options.toolchain == "appbuilder":  # A precompiled file then needs no wheel.
            appbuilder.require_installed()
            return provider.versions() if provider.is_installed() else {}
        return provider.versions() if self.uses_wheel(row) else versions

    def pick(self, built: Sequence[str], device: str | None, options: QualcommOptions) -> str:
        socs = options.all_socs
        chip = device.lower() if device else _attached_chip(built, options)
        if chip not in socs:
            raise InputError(unknown_name("target", chip, socs))
        # A bundle runs only on its own architecture, and only if the chip has enough VTCM.
        fitting = [
            name
            for name in built
            if socs[name].arch == socs[chip].arch
            and socs[name].vtcm_mb <= socs[chip].vtcm_mb
            and socs[name].fp16 <= socs[chip].fp16
        ]
        if not fitting:
            raise InputError(f"none of {listed(built)} runs on {chip}. Add it to the row's target.")
        return max(fitting, key=lambda name: (name == chip, socs[name].vtcm_mb))

    def _needs_sdk(self, row: QualcommRow) -> str | None:
        if row.recipe.quantizer == "vendor" and row.recipe.has_integers:
            return "quantizer: vendor"
        return "options.op_packages" if row.options.op_packages else self.sdk_only_feature(row)


def _has_blocks(row: QualcommRow) -> bool:
    """Return True if the row asks for weights in blocks, on a chip that has them."""
    can_run = runtime_of(row) == "htp" and soc_of(row).has_integer_blocks
    return can_run and row.recipe.block_size is not None and "w4a16" in row.recipe.precisions


def _has_second_opinion(row: QualcommRow) -> bool:
    """Return True if the wheel's library can judge the nodes of a row that an SDK builds."""
    return runtime_of(row) == "htp" and not row.options.op_packages and provider.is_installed()


def _attached_chip(built: Sequence[str], options: QualcommOptions) -> str:
    own = host.own_chip(options.socs)
    if own is not None and own in built and not options.serial:
        return own
    advice = f"Choose among {listed(built)} with --target."
    try:
        device = AndroidDevice.find(options.serial)
    except UnavailableError as error:
        raise InputError(f"no device tells which bundle to use: {error} {advice}") from error
    chip = detect_chip(device, options)
    if chip is None:
        raise InputError(f"the chip of device {device.serial} is not in the table. {advice}")
    return chip
