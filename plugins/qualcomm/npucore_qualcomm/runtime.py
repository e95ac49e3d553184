"""Run a bundle on a device, or else on Qualcomm's x86 library or on our emulator."""

from npucore.sdk import Bundle, Emulator, NoDeviceError, Session, UnavailableError
from npucore_qualcomm.arithmetic import arithmetic_of
from npucore_qualcomm.formats.tensor_binding import CompiledDetails
from npucore_qualcomm.native import appbuilder, library, provider
from npucore_qualcomm.sdk.android import Phone
from npucore_qualcomm.sdk.installation import HOW_TO_POINT, find_sdk
from npucore_qualcomm.sdk.net_run import NetRunSession
from npucore_qualcomm.sdk.qnn_net_run import QnnNetRun
from npucore_qualcomm.target import host
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of
from npucore_qualcomm.wheel.session import open_with_wheel

_NOT_SNPE = (
    "The QNN library ran this DLC, not libSNPE, "
    "so a match with a qnn row is not independent evidence."
)
_CRASHES_SIMULATOR = (
    "the binary has several graphs, and Qualcomm's simulator crashes if they share weights. "
    "Only a device runs it."
)
_NOT_ITS_FIGURES = "a run on it would give another chip's figures."


class QualcommRuntime:
    """Opens a bundle in the best place available, unless the row names one."""

    def __init__(self, row: QualcommRow, net_run: type[NetRunSession]) -> None:
        self._row = row
        self._net_run = net_run
        self._warnings: list[str] = []

    def open(self, bundle: Bundle) -> Session:
        row = self._row
        compiled = CompiledDetails.model_validate(bundle.manifest.compiled.details)
        named = row.execute_on or ("device" if row.options.serial else None)
        if named == "emulator":
            return self._on_emulator(bundle)
        if compiled.kind == "script":
            if named is not None:
                raise UnavailableError("the bundle has no compiled model. Run its script first.")
            return self._on_emulator(bundle)
        if compiled.arch not in {0, soc_of(row).arch}:  # Snapdragons once made such bundles.
            self._warnings.append(
                f"The binary is for Hexagon v{compiled.arch}, which {row.target} does not have. "
                "Build it again."
            )
        if row.options.toolchain == "appbuilder":
            return self._on_appbuilder(bundle, compiled)
        if named != "vendor_simulator":
            try:
                return self._on_device(bundle, compiled)
            except UnavailableError as error:
                if named == "device":
                    raise
                if not isinstance(error, NoDeviceError):
                    self._warnings.append(f"No device was used: {error}")
        try:
            return self._on_simulator(bundle, compiled)
        except UnavailableError as error:
            if named is not None or bundle.manifest.simulation is None:
                raise
            return self._on_emulator(bundle, *self._warnings, f"Our emulator stood in: {error}")

    def _on_emulator(self, bundle: Bundle, *warnings: str) -> Session:
        by_wheel = bundle.manifest.compiled.details.get("toolchain") == "wheel"
        arithmetic = arithmetic_of(self._row, by_wheel=by_wheel)
        return Emulator(*warnings, arithmetic=arithmetic).open(bundle)

    def _on_device(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        if self._row.options.serial:
            return self._on_phone(bundle, compiled)
        try:
            return self._on_own_chip(bundle, compiled)
        except UnavailableError as problem_here:
            try:
                return self._on_phone(bundle, compiled)
            except NoDeviceError:
                if isinstance(problem_here, NoDeviceError):
                    raise
                raise problem_here from None

    def _on_own_chip(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        row, soc = self._row, soc_of(self._row)
        npu = provider.host_npu() if self._wheel_can_load(compiled) else None
        if npu is None and not host.is_snapdragon():
            raise NoDeviceError("this host is no Snapdragon.")
        host.require_own_chip(row, _NOT_ITS_FIGURES, library.host_soc_model() if npu else None)
        if compiled.arch not in {0, soc.arch}:
            raise UnavailableError(f"the model is for Hexagon v{compiled.arch}. Build it again.")
        wants_snpe = self._net_run is not QnnNetRun and compiled.toolchain == "sdk"
        if npu is not None and not wants_snpe:
            return self._on_wheel(bundle, compiled, npu)
        is_plain = compiled.kind == "context" and not (row.options.op_packages or compiled.graphs)
        if appbuilder.is_installed() and is_plain:
            return self._on_appbuilder(bundle, compiled)
        sdk = find_sdk(row.options, self._net_run.tool, own_arch=soc.arch)
        if sdk is not None:
            return self._net_run(row, bundle, compiled, sdk, None)
        if npu is not None:
            return self._on_wheel(bundle, compiled, npu)
        if self._wheel_can_load(compiled) and host.has_simulator():
            raise UnavailableError("this x64 Python cannot reach the NPU. Use an ARM64 Python.")
        raise UnavailableError(f"this row needs the SDK to run on this host. {HOW_TO_POINT}")

    def _on_phone(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        row = self._row
        sdk = find_sdk(row.options, self._net_run.tool)
        if sdk is None:
            raise NoDeviceError(
                f"this host has no Qualcomm NPU, and a phone needs the SDK. {HOW_TO_POINT}"
            )
        phone = Phone(sdk, row.options)
        phone.require_fit(compiled, runtime_of(row))
        return self._net_run(row, bundle, compiled, sdk, phone)

    def _on_simulator(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        row, runtime = self._row, runtime_of(self._row)
        if runtime not in {"htp", "cpu"}:
            raise UnavailableError(f"Qualcomm has no simulator of the {runtime.upper()}.")
        can_use_wheel = self._wheel_can_load(compiled) and host.has_simulator()
        if compiled.toolchain == "wheel" and can_use_wheel:
            return self._on_wheel(bundle, compiled, None)
        if compiled.graphs:
            raise UnavailableError(_CRASHES_SIMULATOR)
        # On x86, snpe-net-run has only its CPU runtime.
        net_run = self._net_run if runtime == "cpu" else QnnNetRun
        sdk = find_sdk(row.options, net_run.tool)
        if sdk is not None and sdk.system.is_x86 and row.options.toolchain != "wheel":
            if net_run is not self._net_run:
                self._warnings.append(_NOT_SNPE)
            return net_run(row, bundle, compiled, sdk, None, self._warnings)
        if can_use_wheel:
            return self._on_wheel(bundle, compiled, None)
        needed = "the SDK or the qualcomm extra" if runtime == "htp" else "the SDK"
        raise UnavailableError(
            f"the {runtime.upper()} library needs x86 Linux or Windows, with {needed}."
        )

    def _on_appbuilder(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        options = self._row.options
        if options.serial or options.op_packages:
            raise UnavailableError("appbuilder has no serial or op_packages. Remove them.")
        if compiled.graphs:
            raise UnavailableError("npucore gives appbuilder one graph only. Use toolchain: auto.")
        if host.is_snapdragon():
            host.require_own_chip(self._row, _NOT_ITS_FIGURES)
        path = bundle.path / compiled.file
        return appbuilder.AppBuilderSession(path, compiled, options.performance_mode)

    def _wheel_can_load(self, compiled: CompiledDetails) -> bool:
        is_plain = runtime_of(self._row) == "htp" and not self._row.options.op_packages
        return is_plain and compiled.kind != "library" and provider.is_installed()

    def _on_wheel(self, bundle: Bundle, compiled: CompiledDetails, npu: str | None) -> Session:
        if self._net_run is not QnnNetRun:
            self._warnings.append(_NOT_SNPE)
        return open_with_wheel(self._row, bundle, compiled, npu, self._warnings)
