"""`snpe-net-run`."""

from pathlib import Path

from npucore.sdk import Latency, Profile, Sample, listed
from npucore_qualcomm.sdk.net_run import NetRunSession
from npucore_qualcomm.sdk.profiles import snpe_layers, snpe_mean_ms

# The DSP flag also selects HTP. CPU fallback is off unless it is asked for.
_RUNTIME_FLAGS = {
    "htp": ["--use_dsp"],
    "dsp": ["--use_dsp"],
    "aip": ["--use_aip"],
    "gpu": ["--use_gpu"],
    "cpu": [],
}
_ARM = "lib/aarch64-android*"
_LAYER_RUNS = 5


class SnpeNetRun(NetRunSession):
    tool = "snpe-net-run"
    log_pattern = "SNPEDiag_*.log"

    def device_libraries(self, arch: int) -> tuple[list[Path], list[Path]]:
        sdk = self.sdk
        core = sdk.android_file(f"{_ARM}/libSNPE.so")
        # A UDO's registration library loads the others that lie beside it.
        packages = self.row.options.op_packages
        udos = [
            file for p in packages if p.arm_library for file in p.arm_library.parent.glob("*.so")
        ]
        if sdk.is_snpe_1 or self.runtime == "aip":  # These load their helpers by varying names.
            return [*core.parent.glob("*.so"), *udos], [
                *sdk.root.glob("lib/dsp/*.so"),
                *sdk.root.glob(f"lib/hexagon-v{arch}/unsigned/*.so"),
            ]
        arm, dsp = [core, *core.parent.glob("libc++_shared.so"), *udos], []
        if self.runtime in {"htp", "dsp"}:
            stem = f"libSnpe{self.runtime.capitalize()}"
            arm.append(sdk.android_file(f"{_ARM}/{stem}V{arch}Stub.so"))
            skel = f"{stem}V{arch}Skel.so"
            dsp.append(sdk.android_file(f"lib/hexagon-v{arch}/unsigned/{skel}", f"lib/dsp/{skel}"))
        if self.runtime == "htp":
            arm.append(sdk.android_file(f"{_ARM}/libSnpeHtpPrepare.so"))
        return arm, dsp

    def list_heading(self) -> str:
        """Without this, only one output of several may be written. SNPE 1 has no such line."""
        names = " ".join(binding.vendor.name for binding in self.deployed.outputs)
        return "" if self.sdk.is_snpe_1 else f"%{names}\n"

    def arguments(self, batch: Path) -> list[object]:
        options = self.row.options
        arguments: list[object] = ["--container", self.model, *_RUNTIME_FLAGS[self.runtime]]
        arguments += ["--perf_profile", options.performance_mode]
        if self.runtime == "gpu" and self.row.recipe.precision == "fp16":
            arguments += ["--gpu_mode", "float16"]
        libraries = [
            p.arm_library and p.arm_library.name if self.phone else p.host_library
            for p in options.op_packages
        ]
        if udos := ",".join(str(library) for library in libraries if library):
            arguments += ["--udo_package_path", udos]
        return arguments

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        """snpe-diagview gives one average over a whole run, so no run can be left out of it."""
        mean = snpe_mean_ms(self._view(self.profile_log(sample, runs, "basic")))
        detailed = self._view(self.profile_log(sample, _LAYER_RUNS, "detailed"))
        layers = self.under_user_names(snpe_layers(detailed, is_cpu_runtime=self.runtime == "cpu"))
        fallen = [layer.node for layer in layers if layer.on_cpu]
        latency = Latency(
            source="measured",
            p50_ms=mean,
            is_mean=True,
            runs=runs,
            warmup_runs=0,
            warnings=(f"SNPE ran these layers on the CPU: {listed(fallen)}.",) if fallen else (),
        )
        return Profile(latency=latency, layers=layers)

    def _view(self, log: Path) -> str:
        return self.sdk.tool("snpe-diagview").run("--input_log", log)
