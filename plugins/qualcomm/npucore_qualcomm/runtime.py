"""Runs a bundle in the best place there is: a device, the vendor's x86 library, or our emulator."""

from npucore.sdk import (
    Bundle,
    Emulator,
    Execution,
    NoDeviceError,
    OnnxSession,
    Session,
    UnavailableError,
)
from npucore_qualcomm.formats.tensor_binding import Deployed
from npucore_qualcomm.native import appbuilder, provider
from npucore_qualcomm.native.c_session import CApiSession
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
    def __init__(self, row: QualcommRow, net_run: type[NetRunSession]) -> None:
        self._row = row
        self._net_run = net_run
        self._remarks: list[str] = []

    def open(self, bundle: Bundle) -> Session:
        row = self._row
        deployed = Deployed.model_validate(bundle.manifest.compiled.details)
        named = row.execute_on or ("device" if row.options.serial else None)
        if named == "emulator":
            return Emulator().open(bundle)
        if deployed.kind == "script":
            if named is not None:
                raise UnavailableError("the bundle has no compiled model. Run its script first.")
            return Emulator().open(bundle)
        if row.options.toolchain == "appbuilder":
            return self._on_appbuilder(bundle, deployed)
        if named != "vendor_simulator":
            try:
                return self._on_device(bundle, deployed)
            except UnavailableError as error:
                if named == "device":
                    raise
                if not isinstance(error, NoDeviceError):
                    self._remarks.append(f"No device was used: {error}")
        try:
            return self._on_simulator(bundle, deployed)
        except UnavailableError as error:
            if named is not None or bundle.manifest.simulation is None:
                raise
            return Emulator(*self._remarks, f"Our emulator stood in: {error}").open(bundle)

    def _on_device(self, bundle: Bundle, deployed: Deployed) -> Session:
        row = self._row
        if (
            not row.options.serial
            and self._wheel_can_load(deployed)
            and (npu := provider.host_npu())
        ):
            return self._on_wheel(bundle, deployed, npu)
        is_here = not row.options.serial and deployed.kind == "context"
        if is_here and appbuilder.is_installed() and appbuilder.is_on_snapdragon():
            return self._on_appbuilder(bundle, deployed)
        if (sdk := find_sdk(row.options, self._net_run.tool)) is None:
            raise NoDeviceError(
                f"this host has no Qualcomm NPU, and a phone needs the SDK. {HOW_TO_POINT}"
            )
        phone = Phone(sdk, row.options)
        phone.require_fit(deployed, runtime_of(row))
        return self._net_run(row, bundle, deployed, sdk, phone)

    def _on_simulator(self, bundle: Bundle, deployed: Deployed) -> Session:
        row, runtime = self._row, runtime_of(self._row)
        if runtime not in {"htp", "cpu"}:
            raise UnavailableError(f"Qualcomm has no simulator of the {runtime.upper()}.")
        can_use_wheel = self._wheel_can_load(deployed) and provider.has_simulator()
        if deployed.toolchain == "wheel" and can_use_wheel:
            return self._on_wheel(bundle, deployed, None)
        # On x86, snpe-net-run has only its CPU runtime.
        net_run = self._net_run if runtime == "cpu" else QnnNetRun
        sdk = (
            find_sdk(row.options, net_run.tool)
            if provider.has_simulator() or runtime == "cpu"
            else None
        )
        if sdk is not None and row.options.toolchain != "wheel":
            self._remarks += [_NOT_SNPE] * (net_run is not self._net_run)
            return net_run(row, bundle, deployed, sdk, None, self._remarks)
        if can_use_wheel:
            return self._on_wheel(bundle, deployed, None)
        raise UnavailableError(
            f"running the {runtime.upper()} library here needs x86 Linux, with the SDK"
            + (" or the qualcomm extra." if runtime == "htp" else ".")
        )

    def _on_appbuilder(self, bundle: Bundle, deployed: Deployed) -> Session:
        options = self._row.options
        if options.serial or options.op_packages:
            raise UnavailableError(
                f"{appbuilder.NAME} takes no serial or op_packages. Remove them."
            )
        path = bundle.path / deployed.file
        return appbuilder.AppBuilderSession(path, deployed, options.performance_mode)

    def _wheel_can_load(self, deployed: Deployed) -> bool:
        is_plain = runtime_of(self._row) == "htp" and not self._row.options.op_packages
        return is_plain and deployed.kind != "library" and provider.is_installed()

    def _on_wheel(self, bundle: Bundle, deployed: Deployed, npu: str | None) -> Session:
        soc = soc_of(self._row)
        # A binary runs as the chip that it was made for, which an old one does not record.
        arch = deployed.arch if deployed.kind == "context" else soc.arch
        simulator = f"Qualcomm's HTP v{arch} simulator" if arch else "Qualcomm's HTP simulator"
        execution = Execution(
            executed_on="device" if npu else "vendor_simulator",
            processor="npu",
            description=f"{provider.title()} on " + (f"this host's {npu}" if npu else simulator),
            warnings=(*self._remarks, *[_NOT_SNPE] * (self._net_run is not QnnNetRun)),
        )
        soc_model = None if npu else soc.soc_model
        if WRAPPER not in bundle.manifest.files:
            return CApiSession(bundle.path / deployed.file, deployed, soc_model, execution)
        options = {"htp_performance_mode": self._row.options.performance_mode}
        simulated = {"soc_model": soc_model} if soc_model else {}
        return OnnxSession(
            provider.open_session(bundle.path / WRAPPER, options | simulated), execution
        )
