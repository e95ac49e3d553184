"""`qnn-net-run`, for context binaries, DLCs and model libraries."""

import os
from dataclasses import replace
from pathlib import Path

from npucore.sdk import BackendError, Latency, Profile, Sample, UnavailableError
from npucore_qualcomm.formats.tensor_binding import Deployed
from npucore_qualcomm.sdk.htp_config import write_htp_config
from npucore_qualcomm.sdk.installation import host_library
from npucore_qualcomm.sdk.net_run import NetRunSession
from npucore_qualcomm.sdk.profiles import qnn_inference_ms, qnn_layers

HTP_EXTENSIONS = "QnnHtpNetRunExtensions"
ANDROID_MODEL = "aarch64-android/libmodel.so"
_LAYER_RUNS = 5


class QnnNetRun(NetRunSession):
    tool = "qnn-net-run"
    log_pattern = "qnn-profiling-data*.log"

    def as_loaded(self, deployed: Deployed) -> Deployed:
        if deployed.kind != "dlc":
            return deployed
        sides = {
            side: tuple(b.as_composed() for b in getattr(deployed, side))
            for side in ("inputs", "outputs")
        }
        return deployed.model_copy(update=sides)

    def model_file(self) -> str:
        return (
            ANDROID_MODEL if self.deployed.kind == "library" and self.phone else self.deployed.file
        )

    def device_libraries(self, arch: int) -> tuple[list[Path], list[Path]]:
        family = f"Qnn{self.runtime.capitalize()}"
        arm, dsp = [family], []
        if self.runtime in {"htp", "dsp"}:
            arm.append(f"{family}V{arch}Stub")
            dsp = [self.sdk.android_file(f"lib/hexagon-v{arch}/unsigned/lib{family}V{arch}Skel.so")]
        if self.runtime == "htp":
            arm.append(HTP_EXTENSIONS)
            arm += ["QnnHtpPrepare"] * (
                self.deployed.kind != "context"
            )  # Large, and only compiles.
        arm += ["QnnModelDlc"] * (self.deployed.kind == "dlc")
        files = [self.sdk.android_file(f"lib/aarch64-android*/lib{name}.so") for name in arm]
        files += filter(None, [self.sdk.find("lib/aarch64-android*/libQnnSystem.so")])
        return files + ([_ndk_runtime()] if self.deployed.kind == "library" else []), dsp

    def arguments(self, batch: Path) -> list[object]:
        library = "lib{}.so".format if self.phone else host_library
        arguments: list[object] = ["--backend", library(f"Qnn{self.runtime.capitalize()}")]
        if self.deployed.kind == "context":
            arguments += ["--retrieve_context", self.model]
        elif self.deployed.kind == "dlc":
            arguments += ["--model", library("QnnModelDlc"), "--dlc_path", self.model]
        else:
            arguments += ["--model", self.model]
        if self.runtime == "htp":
            row = self.row
            if self.phone and self.phone.chip:
                row = replace(row, target=self.phone.chip)
            config = write_htp_config(
                row, self.deployed.graph, self.sdk.version, library(HTP_EXTENSIONS), batch
            )
            arguments += ["--config_file", config]
        else:
            arguments += ["--perf_profile", self.row.options.performance_mode]
        if packages := self._packages():
            arguments += ["--op_packages", ",".join(packages)]
        return arguments

    def _packages(self) -> list[str]:
        packages = self.row.options.op_packages
        if self.phone is None:
            return [f"{p.host_library}:{p.interface}" for p in packages if p.host_library]
        sides = (
            (p, side, lib)
            for p in packages
            for side, lib in (("CPU", p.arm_library), ("HTP", p.dsp_library))
        )
        return [
            f"{library.name}:{package.interface}" + (f":{side}" if self.runtime == "htp" else "")
            for package, side, library in sides
            if library
        ]

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        times = qnn_inference_ms(self._view(self.profile_log(sample, warmup + runs, "basic")))
        if len(times) != warmup + runs:
            raise BackendError(
                f"qnn-profile-viewer lists {len(times)} of {warmup + runs} inferences."
            )
        # Timing each layer slows the model down, so that is a run of its own.
        layers = qnn_layers(self._view(self.profile_log(sample, _LAYER_RUNS, "detailed")))
        return Profile(
            latency=Latency.from_runs(times, warmup), layers=self.under_user_names(layers)
        )

    def _view(self, log: Path) -> str:
        table = log.with_suffix(".csv")
        self.sdk.tool("qnn-profile-viewer").run("--input_log", log, "--output", table, makes=table)
        return table.read_text(errors="replace")


def _ndk_runtime() -> Path:
    ndk = os.environ.get("ANDROID_NDK_ROOT")
    pattern = "toolchains/llvm/prebuilt/*/sysroot/usr/lib/aarch64-linux-android/libc++_shared.so"
    if ndk is None or (found := next(Path(ndk).glob(pattern), None)) is None:
        raise UnavailableError("a model library needs the NDK's C++ library. Set ANDROID_NDK_ROOT.")
    return found
