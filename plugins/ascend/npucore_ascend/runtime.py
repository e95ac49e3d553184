"""Runs a bundle on a card if there is one that fits, or else on our emulator."""

from collections.abc import Sequence

from npucore.sdk import (
    BackendError,
    Bundle,
    Execution,
    Latency,
    LayerTime,
    NoDeviceError,
    Profile,
    Sample,
    Session,
    UnavailableError,
    listed,
    time_runs,
)
from npucore_ascend.bundle_files import DEPLOY, Deployed
from npucore_ascend.cann import find_cann
from npucore_ascend.card import CardModel, card_name
from npucore_ascend.options import AscendRow


class AscendRuntime:
    def __init__(self, row: AscendRow) -> None:
        self._row = row

    def open(self, bundle: Bundle) -> Session:
        deployed = Deployed.model_validate(bundle.manifest.compiled.details)
        named, remarks = self._row.execute_on, []
        can_emulate = DEPLOY in bundle.manifest.files
        if named != "emulator":
            try:
                return CardSession(self._row, bundle, deployed)
            except UnavailableError as error:
                if named == "device" or not can_emulate:
                    raise
                remarks = [] if isinstance(error, NoDeviceError) else [f"No card was used: {error}"]
        if not can_emulate:
            raise UnavailableError("the emulator cannot read an .om. Give its deploy model.")
        from npucore_ascend.emulator import EmulatorSession  # ONNX is slow to import.

        return EmulatorSession(bundle, deployed, remarks)


class CardSession:
    def __init__(self, row: AscendRow, bundle: Bundle, deployed: Deployed) -> None:
        if not deployed.om:
            raise NoDeviceError("the bundle has no .om. Build it where CANN is installed.")
        if (card := card_name()) != row.target:
            raise UnavailableError(
                f"the model is for {row.target}, but the card is {card}. Set target."
            )
        self._row, self._bundle, self._nodes = row, bundle, deployed.nodes
        self._inputs, self._outputs = bundle.manifest.inputs, bundle.manifest.outputs
        self._model = CardModel(
            bundle.path / deployed.om, row.options.device, deployed, self._inputs, self._outputs
        )

    def describe(self) -> Execution:
        description = f"pyACL on {self._row.target}, device {self._row.options.device}"
        return Execution(executed_on="device", processor="npu", description=description)

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        names = [spec.name for spec in self._outputs]
        results = (
            self._model.execute([sample[spec.name] for spec in self._inputs]) for sample in samples
        )
        return [dict(zip(names, arrays, strict=True)) for arrays in results]

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        """With the copies to the card and back, as an application would see it."""
        return time_runs(lambda: self.run([sample]), runs)

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        latency = Latency.from_runs(self.time(sample, warmup + runs), warmup)
        try:
            layers = self._layers(sample)
            fallen = listed(layer.node for layer in layers if layer.on_cpu)
            warnings = [f"These ran on the slow AI CPU, not on the AI Core: {fallen}."] * bool(
                fallen
            )
        except BackendError as error:
            layers, warnings = (
                [],
                [f"No per-operator times, so AI CPU fallback is unchecked: {error}"],
            )
        return Profile(
            latency=latency.model_copy(update={"warnings": tuple(warnings)}), layers=tuple(layers)
        )

    def close(self) -> None:
        self._model.close()

    def _layers(self, sample: Sample) -> list[LayerTime]:
        from npucore_ascend.msprof import profile_operators  # Also a program, so not loaded early.

        cann = find_cann(self._row.options)
        if (msprof := cann.tool("msprof") if cann else None) is None:
            raise BackendError("msprof was not found.")
        layers = profile_operators(msprof, self._bundle, sample, self._row.options.device)
        # atc joins the names of the nodes that it fuses.
        by_length = sorted(self._nodes, key=len, reverse=True)
        return [
            layer.model_copy(
                update={"node": next((n for n in by_length if n in layer.node), layer.node)}
            )
            for layer in layers
        ]
