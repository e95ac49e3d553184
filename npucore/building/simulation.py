"""This module runs a quantized row in our own simulation, without compiling it."""

from npucore.building.quantize import QuantizedRow
from npucore.contracts.artifacts import Execution
from npucore.contracts.errors import BackendError
from npucore.contracts.tensors import Sample
from npucore.graph.sessions import ON_THIS_CPU, OnnxSession, cpu_session
from npucore.runtime.split_session import PartSession, SplitSession

_SIMULATED = Execution(executed_on="emulator", processor="cpu", description="npucore's emulator")


class Simulation:
    """A simulation computes what the emulator gives for a row, with its split and fusion."""

    def __init__(self, row: QuantizedRow) -> None:
        models, parts = [], []
        for index, part in enumerate(row.converted.parts):
            model = part.model if part.on_cpu else row.on_target[index].quantized.simulation
            if model is None:
                raise BackendError("its quantizer gives no simulation.")
            # Optimising would fuse integer kernels, and so bring in this host's arithmetic.
            session = cpu_session(model.path, optimise=part.on_cpu)
            execution = ON_THIS_CPU if part.on_cpu else _SIMULATED
            input_names = [spec.name for spec in model.inputs]
            parts.append(PartSession(OnnxSession(session, execution), input_names, part.on_cpu))
            models.append(model)
        whole = row.converted.whole if row.converted.is_split else models[0]
        self.inputs = whole.inputs
        self.outputs = whole.outputs
        self._session = SplitSession(parts, self.outputs)

    def run(self, sample: Sample) -> Sample:
        """Return the outputs for one sample."""
        return self._session.run([sample])[0]
