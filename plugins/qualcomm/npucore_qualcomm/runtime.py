"""This module runs a bundle on a device, or else on Qualcomm's x86 library or on our emulator."""

from npucore.sdk import (
    Bundle,
    Emulator,
    Execution,
    NoDeviceError,
    OnnxSession,
    Sample,
    Session,
    UnavailableError,
)
from npucore_qualcomm.formats.tensor_binding import CompiledDetails
from npucore_qualcomm.native import appbuilder, provider
from npucore_qualcomm.native.bound_session import BoundSession
from npucore_qualcomm.native.c_session import open_with_c_api
from npucore_qualcomm.sdk.android import Phone
from npucore_qualcomm.sdk.installation import HOW_TO_POINT, find_sdk
from npucore_qualcomm.sdk.net_run import NetRunSession
from npucore_qualcomm.sdk.qnn_net_run import QnnNetRun
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of
from npucore_qualcomm.wheel.compiler import WRAPPER

_NOT_SNPE = (
    "The QNN library ran this DLC, not libSNPE, "
    "so a match with a qnn row is not independent evidence."
)


class QualcommRuntime:
    """This Runtime opens a bundle in the best place available, unless the row names one."""

    def __init__(self, row: QualcommRow, net_run: type[NetRunSession]) -> None:
        self._row = row
        self._net_run = net_run
        self._warnings: list[str] = []

    def open(self, bundle: Bundle) -> Session:
        row = self._row
        compiled = CompiledDetails.model_validate(bundle.manifest.compiled.details)
        named = row.execute_on or ("device" if row.options.serial else None)
        if named == "emulator":
            return Emulator().open(bundle)
        if compiled.kind == "script":
            if named is not None:
                raise UnavailableError("the bundle has no compiled model. Run its script first.")
            return Emulator().open(bundle)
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
            return Emulator(*self._warnings, f"Our emulator stood in: {error}").open(bundle)

    def _on_device(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        row = self._row
        if not row.options.serial:
            npu = provider.host_npu() if self._wheel_can_load(compiled) else None
            if npu is not None:
                return self._on_wheel(bundle, compiled, npu)
            has_appbuilder = appbuilder.is_installed() and appbuilder.is_on_snapdragon()
            if has_appbuilder and compiled.kind == "context":
                return self._on_appbuilder(bundle, compiled)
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
        can_use_wheel = self._wheel_can_load(compiled) and provider.has_simulator()
        if compiled.toolchain == "wheel" and can_use_wheel:
            return self._on_wheel(bundle, compiled, None)
        # On x86, snpe-net-run has only its CPU runtime.
        net_run = self._net_run if runtime == "cpu" else QnnNetRun
        can_use_sdk = provider.has_simulator() or runtime == "cpu"
        sdk = find_sdk(row.options, net_run.tool) if can_use_sdk else None
        if sdk is not None and row.options.toolchain != "wheel":
            if net_run is not self._net_run:
                self._warnings.append(_NOT_SNPE)
            return net_run(row, bundle, compiled, sdk, None, self._warnings)
        if can_use_wheel:
            return self._on_wheel(bundle, compiled, None)
        needed = "the SDK or the qualcomm extra" if runtime == "htp" else "the SDK"
        raise UnavailableError(f"the {runtime.upper()} library needs x86 Linux, with {needed}.")

    def _on_appbuilder(self, bundle: Bundle, compiled: CompiledDetails) -> Session:
        options = self._row.options
        if options.serial or options.op_packages:
            raise UnavailableError("appbuilder has no serial or op_packages. Remove them.")
        path = bundle.path / compiled.file
        return appbuilder.AppBuilderSession(path, compiled, options.performance_mode)

    def _wheel_can_load(self, compiled: CompiledDetails) -> bool:
        is_plain = runtime_of(self._row) == "htp" and not self._row.options.op_packages
        return is_plain and compiled.kind != "library" and provider.is_installed()

    def _on_wheel(self, bundle: Bundle, compiled: CompiledDetails, npu: str | None) -> Session:
        soc = soc_of(self._row)
        # A binary runs as the chip that it was made for, which an old one does not record.
        arch = compiled.arch if compiled.kind == "context" else soc.arch
        simulator = f"Qualcomm's HTP v{arch} simulator" if arch else "Qualcomm's HTP simulator"
        if self._net_run is not QnnNetRun:
            self._warnings.append(_NOT_SNPE)
        execution = Execution(
            executed_on="device" if npu else "vendor_simulator",
            processor="npu",
            description=f"{provider.title()} on " + (f"this host's {npu}" if npu else simulator),
            warnings=tuple(self._warnings),
        )
        soc_model = None if npu else soc.soc_model
        if WRAPPER not in bundle.manifest.files:
            return open_with_c_api(bundle.path / compiled.file, compiled, soc_model, execution)
        options = {"htp_performance_mode": self._row.options.performance_mode}
        simulated = {"soc_model": soc_model} if soc_model else {}
        session = provider.open_session(bundle.path / WRAPPER, options | simulated)
        wrapped = OnnxSession(session, execution)
        bindings = (*compiled.inputs, *compiled.outputs)
        if not any(b.vendor.encoding and b.user.dtype.startswith("float") for b in bindings):
            return wrapped
        # The binary takes or gives integers, under the user's names in its wrapper.
        tensors = {
            b.vendor.name: b.vendor.model_copy(update={"name": b.user.name}) for b in bindings
        }

        def execute(inputs: Sample) -> Sample:
            return wrapped.run([inputs])[0]

        return BoundSession(compiled, tensors, execute, execution, wrapped.close)
