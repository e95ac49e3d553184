"""A session over `qnn-net-run` or `snpe-net-run`, on this host or on a phone."""

import math
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from npucore.sdk import (
    BackendError,
    Bundle,
    Execution,
    LayerTime,
    Profile,
    Sample,
    UnavailableError,
    listed,
)
from npucore_qualcomm.formats.raw_files import read_raw_outputs, write_raw_inputs
from npucore_qualcomm.formats.tensor_binding import Deployed, name_key
from npucore_qualcomm.sdk.android import Phone
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.sdk.profiles import LAYER_SUFFIX
from npucore_qualcomm.target.options import QualcommRow, processor_of, runtime_of

OUTPUT = "output"
_LIST = "input_list.txt"

# Every call loads the model again. A device then runs a sample at once; a simulator takes seconds.
_DEVICE_BATCH, _HOST_BATCH = 32, 4
_BATCH_BYTES = 64 << 20


class NetRunSession(ABC):
    tool: str
    log_pattern: str

    def __init__(
        self,
        row: QualcommRow,
        bundle: Bundle,
        deployed: Deployed,
        sdk: Sdk,
        phone: Phone | None,
        remarks: Sequence[str] = (),
    ) -> None:
        self.row, self.deployed, self.sdk, self.phone = row, self.as_loaded(deployed), sdk, phone
        for side in (self.deployed.inputs, self.deployed.outputs):
            names = [binding.vendor.name for binding in side]
            if len(set(map(name_key, names))) < len(names) or any(" " in name for name in names):
                raise UnavailableError(
                    f"{self.tool} cannot take the names {listed(names)}. Build with the SDK."
                )
        self.runtime = runtime_of(row)
        self._remarks = list(remarks)
        if phone is not None and phone.chip != row.target:
            self._remarks.append(f"Built for {row.target}, but run on {phone.title}.")
        model = bundle.path / self.model_file()
        if not model.is_file():
            raise UnavailableError(
                "the model has no build for Android. Put the NDK on PATH, and build again."
            )
        if phone is not None:
            runner = sdk.android_file(f"bin/aarch64-android*/{self.tool}")
            arm, dsp = self.device_libraries(phone.arch)
            packages = row.options.op_packages
            phone.install(
                [runner, *arm, *(p.arm_library for p in packages if p.arm_library)],
                [*dsp, *(p.dsp_library for p in packages if p.dsp_library)],
            )
        self.model = phone.place(model) if phone else str(model)
        self._folder = Path(tempfile.mkdtemp(prefix="npucore-net-run-"))

    def as_loaded(self, deployed: Deployed) -> Deployed:
        return deployed

    def model_file(self) -> str:
        return self.deployed.file

    @abstractmethod
    def device_libraries(self, arch: int) -> tuple[list[Path], list[Path]]:
        """Those for the ARM side, and those for the DSP."""

    @abstractmethod
    def arguments(self, batch: Path) -> list[object]:
        """All but the input list and the output folder. Files that they name go in `batch`."""

    @abstractmethod
    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile: ...

    def describe(self) -> Execution:
        phone = self.phone
        where = phone.title if phone else f"the SDK's x86 {self.runtime.upper()} library"
        sample_bytes = sum(
            4 * math.prod(b.vendor.shape) for b in (*self.deployed.inputs, *self.deployed.outputs)
        )
        return Execution(
            executed_on="device" if phone else "vendor_simulator",
            processor=processor_of(self.row),
            description=f"{self.tool} of SDK {self.sdk.version}, on {where}",
            batch_size=min(
                _DEVICE_BATCH if phone else _HOST_BATCH, 1 + _BATCH_BYTES // sample_bytes
            ),
            warnings=tuple(self._remarks),
        )

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        batch = self._execute(samples, 1, [], OUTPUT)
        results = (batch / OUTPUT / f"Result_{index}" for index in range(len(samples)))
        return [read_raw_outputs(folder, self.deployed.outputs) for folder in results]

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        raise BackendError("only the vendor's profiler can time this: a call also loads the model.")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def profile_log(self, sample: Sample, runs: int, level: str) -> Path:
        pattern = f"{OUTPUT}/{self.log_pattern}"
        batch = self._execute([sample], runs, ["--profiling_level", level], pattern)
        return min(batch.glob(pattern))

    def under_user_names(self, layers: Iterable[LayerTime]) -> tuple[LayerTime, ...]:
        nodes = {name_key(node): node for node in self.deployed.nodes}
        stems = ((LAYER_SUFFIX.sub("", layer.node), layer) for layer in layers)
        return tuple(
            layer.model_copy(update={"node": nodes.get(name_key(stem), stem)})
            for stem, layer in stems
        )

    def _execute(
        self, samples: Sequence[Sample], repeats: int, more: list[object], fetch: str
    ) -> Path:
        batch = self._folder / "batch"
        shutil.rmtree(batch, ignore_errors=True)
        batch.mkdir()
        lines = write_raw_inputs(samples, self.deployed.inputs, batch) * repeats
        (batch / _LIST).write_bytes((self.list_heading() + lines).encode())
        arguments = [*self.arguments(batch), "--input_list", _LIST, "--output_dir", OUTPUT, *more]
        if self.phone is not None:
            self.phone.execute(self.tool, arguments, batch, fetch)
        else:
            self.sdk.tool(self.tool).run(*arguments, cwd=batch, makes=batch / OUTPUT)
        return batch

    def list_heading(self) -> str:
        return ""
