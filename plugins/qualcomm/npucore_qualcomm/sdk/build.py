"""What the SDK's routes have in common: before the first tool, between them, and after the last."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from npucore.sdk import BackendError, Compiled, Placement, Quantized
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.formats.tensor_binding import Binding, Deployed, VendorTensor, bind_both
from npucore_qualcomm.sdk.installation import Sdk
from npucore_qualcomm.sdk.workdir import OVERRIDES, SCRIPT, Bench
from npucore_qualcomm.target.options import (
    QualcommRow,
    processor_of,
    runtime_of,
    soc_of,
    vtcm_mb_of,
)

SCRIPT_FOLDER = "sdk"
_TABLE_ROW = re.compile(r"^\|\s*(.+?)\s*\|\s*([\d, ]+?)\s*\|")


class SdkBuild:
    def __init__(
        self, row: QualcommRow, sdk: Sdk | None, quantized: Quantized, bundle: Path
    ) -> None:
        for spec in quantized.source.outputs:
            if None in spec.shape:
                raise BackendError(
                    f'output "{spec.name}" has no fixed shape. Cut the model earlier.'
                )
        self.row = row
        self._bundle = bundle
        folder = Path("bench").absolute() if sdk else bundle / SCRIPT_FOLDER
        custom_ops = [op for package in row.options.op_packages for op in package.operators]
        self.bench = Bench(sdk, folder, quantized, custom_ops)
        self.graph = "model"
        self.inputs: list[Binding] = []
        self.outputs: list[Binding] = []

    @property
    def overrides(self) -> list[object]:
        return ["--quantization_overrides", OVERRIDES] if self.bench.quantized.encodings else []

    def keep_layout(self, tool: str) -> list[object]:
        """Older converters cannot, and make images channels-last."""
        return ["--preserve_io", "layout"] if self.bench.flag(tool, "--preserve_io") else []

    def bind(
        self, tensors: tuple[Sequence[VendorTensor], Sequence[VendorTensor]] | None, *, swaps: bool
    ) -> None:
        """`tensors` come from the converted model. A script has none, and expects the usual."""
        source, renamed = self.bench.quantized.source, self.bench.renamed
        if tensors is None:
            inputs, outputs = (
                [_expected(renamed.get(s.name, s.name), s.static_shape, swaps) for s in specs]
                for specs in (source.inputs, source.outputs)
            )
            tensors = inputs, outputs
        self.inputs, self.outputs = bind_both(
            (source.inputs, source.outputs), tensors, if_unclear=swaps, renamed=renamed
        )

    def bind_dlc(self, dlc: str, *, swaps: bool) -> None:
        sdk = self.bench.sdk
        if sdk is None:
            self.bind(None, swaps=swaps)
            return
        tool = "qairt-dlc-info" if sdk.has("qairt-dlc-info") else "snpe-dlc-info"
        text = sdk.tool(tool).run("-i", dlc, cwd=self.bench.folder)
        if name := re.search(r"Info of graph:\s*(\S+)", text):
            self.graph = name[1]
        inputs = _table(text, "Input Name")
        outputs = _table(text, "Output Name") + _table(text, "Unconsumed Tensor Name")
        if not inputs or not outputs:  # SNPE 1 prints no such tables.
            found = read_dlc(self.bench.folder / dlc)
            inputs, outputs = found.inputs, found.outputs
        self.bind((inputs, list({tensor.name: tensor for tensor in outputs}.values())), swaps=swaps)

    def finish(self, deployed: Deployed, *files: str) -> Compiled:
        """Move the results into the bundle. `files` are further ones, beside `deployed.file`."""
        bench, row = self.bench, self.row
        nodes = tuple(bench.quantized.source.nodes)
        shipped = (deployed.file, *files)
        if bench.sdk is None:
            bench.write_script()
            bench.warnings.append(
                f"No SDK was used, so the bundle has no {deployed.file}. "
                f"Run {SCRIPT_FOLDER}/{SCRIPT} where there is one."
            )
            deployed, shipped = Deployed(kind="script", toolchain="sdk"), ()
        for name in shipped:
            (self._bundle / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(bench.folder / name, self._bundle / name)
        is_prepared = runtime_of(row) == "htp"
        facts = {
            "sdk_version": bench.sdk.version if bench.sdk else "",
            "graph": self.graph,
            "arch": soc_of(row).arch if is_prepared else 0,
            "vtcm_mb": vtcm_mb_of(row) if is_prepared else 0,
            "inputs": tuple(self.inputs),
            "outputs": tuple(self.outputs),
            "nodes": nodes,
        }
        on_cpu = len(nodes) if processor_of(row) == "cpu" else 0
        return Compiled(
            files=shipped,
            processor=processor_of(row),
            # The tools are never allowed to fall back, so they take every node or fail.
            placement=Placement(accelerator_nodes=len(nodes) - on_cpu, cpu_nodes=on_cpu),
            details=deployed.model_copy(update=facts).model_dump(mode="json"),
            warnings=tuple(bench.warnings),
        )


def _expected(name: str, shape: tuple[int, ...], swaps: bool) -> VendorTensor:
    is_swapped = swaps and len(shape) == 4
    shape = (shape[0], *shape[2:], shape[1]) if is_swapped else shape
    return VendorTensor(name=name, shape=shape, is_channels_last=is_swapped)


def _table(text: str, heading: str) -> list[VendorTensor]:
    tensors = []
    for line in text.partition(f"| {heading}")[2].splitlines()[1:]:
        if row := _TABLE_ROW.match(line):
            tensors.append(VendorTensor(name=row[1], shape=tuple(map(int, row[2].split(",")))))
        elif not line.startswith("-"):
            break
    return tensors
