"""The facts that the two Qualcomm backends state in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from npucore.sdk import (
    AndroidDevice,
    Backend,
    Fusion,
    InputError,
    TargetRules,
    UnavailableError,
    file_digest,
    listed,
    unknown_name,
)
from npucore_qualcomm.native import appbuilder, provider
from npucore_qualcomm.sdk.android import detect_chip
from npucore_qualcomm.sdk.installation import HOW_TO_POINT, Sdk, find_sdk
from npucore_qualcomm.target.options import (
    QualcommOptions,
    QualcommRow,
    runtime_of,
    soc_of,
    vtcm_mb_of,
)
from npucore_qualcomm.target.rules import rules_of

_WITHOUT_SDK = ("wheel", "appbuilder")


class QualcommBackend(Backend[QualcommOptions], ABC):
    api_version = 1
    options = QualcommOptions
    default_target = "sm8650"
    executes_on = ("device", "vendor_simulator", "emulator")

    runtimes: ClassVar[tuple[str, ...]]
    toolchains: ClassVar[tuple[str, ...]]

    @abstractmethod
    def converters(self, row: QualcommRow) -> tuple[str, ...]:
        """The SDK tools that could start this row's route, the preferred one first."""

    @abstractmethod
    def beyond_the_wheel(self, row: QualcommRow) -> str | None:
        """What the row asks for that only an SDK can give."""

    def targets(self, options: QualcommOptions) -> Mapping[str, str]:
        return {name: str(soc) for name, soc in options.all_socs.items()}

    def validate(self, row: QualcommRow) -> None:
        options, soc, runtime = row.options, soc_of(row), runtime_of(row)
        for key, given, valid in (
            ("runtime", runtime, self.runtimes),
            ("toolchain", options.toolchain, self.toolchains),
        ):
            if given not in valid:
                raise InputError(
                    f"options.{key}: {row.backend} has no {given}, only {listed(valid)}."
                )
        if runtime not in {"cpu", "gpu"} and (runtime == "htp") != soc.has_htp:
            raise InputError(f"options.runtime: {row.target} has no {runtime}. Remove this key.")
        # The library takes any size, and the binary then fails to load on the chip.
        if vtcm_mb_of(row) > soc.vtcm_mb:
            raise InputError(
                f"options.vtcm_mb: {row.target} has {soc.vtcm_mb} MB. Ask for no more."
            )
        if options.toolchain in _WITHOUT_SDK and (wish := self._needs_sdk(row)):
            raise InputError(f"options.toolchain: {wish} needs the SDK, not the wheel.")

    def sdk_of(self, row: QualcommRow) -> Sdk | None:
        """The SDK that builds this row. None if the wheel does, or if only a script is wanted."""
        choice = row.options.toolchain
        if choice in {*_WITHOUT_SDK, "script"}:
            return None
        sdk = find_sdk(row.options, *self.converters(row))
        is_named = choice != "auto" or row.options.sdk_root is not None
        if sdk is None and (wish := f"toolchain {choice}" if is_named else self._needs_sdk(row)):
            raise UnavailableError(
                f"{wish} needs Qualcomm's SDK, with {self.converters(row)[0]}. {HOW_TO_POINT} "
                "Or set options.toolchain: script, to finish elsewhere."
            )
        return sdk

    def uses_wheel(self, row: QualcommRow) -> bool:
        return row.options.toolchain != "script" and self.sdk_of(row) is None

    def converter_of(self, row: QualcommRow, sdk: Sdk | None) -> str:
        return next(tool for tool in self.converters(row) if sdk is None or sdk.has(tool))

    def rules(self, row: QualcommRow) -> TargetRules:
        return rules_of(row, wants_samples=row.options.toolchain not in _WITHOUT_SDK)

    def cannot_fuse(self, row: QualcommRow, fusion: Fusion) -> str | None:
        steps = [step.name for step in (*fusion.before, *fusion.after)]
        if "nms" in steps:
            return "nms has inner shapes that depend on the data, which Qualcomm's runtimes refuse."
        if runtime_of(row) not in {"cpu", "gpu"} and not soc_of(row).fp16:
            return f"{steps[0]} needs float arithmetic, which {row.target} does not have."
        return None

    def toolchain(self, row: QualcommRow) -> Mapping[str, str]:
        versions = {}
        for package in row.options.op_packages:
            for file in filter(
                None, (package.config, package.converter_library, package.host_library)
            ):
                if not file.is_file():
                    raise InputError(f"options.op_packages: {file} does not exist. Check the path.")
                versions[file.name] = file_digest(file)[:12]
        if sdk := self.sdk_of(row):
            converter = self.converter_of(row, sdk)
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
        # Never another architecture, and never more VTCM than there is.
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
        return "options.op_packages" if row.options.op_packages else self.beyond_the_wheel(row)


def _attached_chip(built: Sequence[str], options: QualcommOptions) -> str:
    advice = f"Choose among {listed(built)} with --target."
    try:
        device = AndroidDevice.find(options.serial)
    except UnavailableError as error:
        raise InputError(f"no device tells which bundle to use: {error} {advice}") from error
    if (chip := detect_chip(device, options)) is None:
        raise InputError(f"the chip of device {device.serial} is not in the table. {advice}")
    return chip
