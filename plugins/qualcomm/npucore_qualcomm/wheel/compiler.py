"""This module runs Qualcomm's own HTP compiler and DLC writer, from the wheel."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from npucore import sdk
from npucore.sdk import BackendError, Compiled, Latency, Placement, Quantized, follow_log, listed
from npucore_qualcomm.native import provider
from npucore_qualcomm.precompiled import QualcommCompiler, describe_file
from npucore_qualcomm.target.options import (
    QualcommRow,
    processor_of,
    runtime_of,
    soc_of,
    vtcm_mb_of,
)
from npucore_qualcomm.target.socs import SOCS, Soc, estimating_chip
from npucore_qualcomm.wheel.log_parsing import ddr_traffic, last_errors, latency_estimate
from npucore_qualcomm.wheel.node_check import refused_nodes

WRAPPER = "context.onnx"
"""The one-node model through which ONNX Runtime loads the binary."""


class WheelCompiler(QualcommCompiler):
    """This Compiler writes a context binary, or a DLC if `as_dlc` is set."""

    def __init__(self, row: QualcommRow, *, as_dlc: bool) -> None:
        super().__init__(row)
        self._as_dlc = as_dlc

    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        row, source = self.row, quantized.source
        quantized = self._with_interface(quantized)
        printed = follow_log()
        # A DLC is compiled too, which proves that HTP takes it and gives the costs.
        if runtime_of(row) == "htp":
            self._prepare(quantized, (Path.cwd() if self._as_dlc else folder) / WRAPPER)
        costs = ddr_traffic(printed())
        if self._as_dlc:
            self._write_dlc(quantized, folder)
        elif (folder / WRAPPER).exists():  # It has the IR version of this ONNX Runtime.
            sdk.copy_onnx(folder / WRAPPER, folder / WRAPPER)
        file = next(folder.glob("*.dlc" if self._as_dlc else "*.bin"), None)
        if file is None:
            raise BackendError("HTP took no node, since no output depends on the input's values.")
        # Reading it back also catches a write that a full disk cut short, which nothing reports.
        compiled = describe_file(file, source.inputs, source.outputs, assume_nhwc=False)
        compiled.toolchain = "wheel"
        compiled.nodes = list(source.nodes)
        spilled = costs.get("spill_bytes", 0)
        warning = f"Each inference spills {spilled / 1e6:.1f} MB from VTCM to DDR and back."
        return Compiled(
            files=(file.name,) if self._as_dlc else (file.name, WRAPPER),
            processor=processor_of(row),
            placement=Placement.all_on(processor_of(row), source),
            details=compiled.model_dump(mode="json"),
            costs=costs,
            warnings=(warning,) if spilled else (),
        )

    def estimate(self, quantized: Quantized) -> Latency | None:
        chip: str = self.row.options.estimate_for
        if chip == "none" or runtime_of(self.row) != "htp":
            return None
        if chip == "nearest":
            chip = estimating_chip(str(self.row.target), soc_of(self.row))
        profile = Path("profile.csv").absolute()
        profiling = {"profiling_level": "basic", "profiling_file_path": profile}
        wrapper = Path("estimate.onnx").absolute()
        self._compile(self._with_interface(quantized), SOCS[chip], wrapper, profiling)
        return latency_estimate(profile, chip)

    def _with_interface(self, quantized: Quantized) -> Quantized:
        """Return the model with the inputs and outputs that the row asks for."""
        if not self.row.options.quantized_io:
            return quantized
        graph = sdk.load_model(quantized.model)
        sdk.expose_integers(graph)
        model = sdk.save_model(graph, Path("quantized_io.onnx").absolute())
        return quantized.model_copy(update={"model": model})

    def _prepare(self, quantized: Quantized, wrapper: Path) -> None:
        printed = follow_log()
        try:
            self._compile(quantized, soc_of(self.row), wrapper, {})
        except Exception as error:
            cause = f"{error} {last_errors(printed())}"
            refused = [f'"{n}": {why}' for n, why in refused_nodes(quantized, self.row).items()]
            cause = listed(refused) or cause
            raise BackendError(f"HTP cannot compile this model: {cause}") from error

    def _compile(
        self, quantized: Quantized, soc: Soc, wrapper: Path, more: Mapping[str, object]
    ) -> None:
        options = {
            "soc_model": soc.soc_model,
            "vtcm_mb": min(vtcm_mb_of(self.row), soc.vtcm_mb),
            "htp_graph_finalization_optimization_mode": self.row.options.optimization_level,
            **more,
        }
        config = {
            "ep.context_enable": "1",
            "ep.context_embed_mode": "0",
            "ep.context_file_path": str(wrapper),
        }
        provider.open_session(quantized.model.path, options, config=config, verbose=True)

    def _write_dlc(self, quantized: Quantized, folder: Path) -> None:
        dumps = Path("dlc").absolute()
        dumps.mkdir()
        # The writer validates against HTP whatever the runtime, so others get a lenient chip.
        soc = soc_of(self.row) if runtime_of(self.row) == "htp" else SOCS["sm8650"]
        options = {"soc_model": soc.soc_model, "dump_qnn_ir_dlc": 1, "dump_qnn_ir_dlc_dir": dumps}
        try:
            provider.open_session(quantized.model.path, options)
        except Exception as error:
            raise BackendError(f"the wheel cannot write this DLC. Use the SDK. {error}") from error
        # With a node on the CPU there would be several files, and that node would be in none.
        files = list(dumps.glob("*.dlc"))
        if len(files) != 1:
            raise BackendError(f"the wheel wrote {len(files)} DLCs for one model. Use the SDK.")
        shutil.move(files[0], folder / "model.dlc")
