"""Opens a bundle's session. A split bundle becomes a chain of them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from npucore.contracts.artifacts import Execution, Profile
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest, Part
from npucore.contracts.sessions import time_runs
from npucore.contracts.stages import Profiler, Runtime, Session
from npucore.contracts.tensors import Sample
from npucore.graph.sessions import ON_THIS_CPU, OnnxSession, cpu_session
from npucore.runtime.timing import measure, sum_of_parts


def open_session(runtime: Runtime, bundle: Bundle) -> Session:
    return _Chain(runtime, bundle) if bundle.manifest.parts else runtime.open(bundle)


class _Chain:
    def __init__(self, runtime: Runtime, bundle: Bundle) -> None:
        self._outputs = [spec.name for spec in bundle.manifest.outputs]
        self._links: list[tuple[Part, Session]] = []
        with ExitStack() as opened:
            for part in bundle.manifest.parts:
                path = bundle.path / part.path
                session: Session = (
                    OnnxSession(cpu_session(path), ON_THIS_CPU)
                    if part.on_cpu
                    else runtime.open(Bundle(path, Manifest.read(path / MANIFEST)))
                )
                opened.callback(session.close)
                self._links.append((part, session))
            self._opened = opened.pop_all()

    def describe(self) -> Execution:
        first = next(session.describe() for part, session in self._links if not part.on_cpu)
        description = f"{first.description}; the rest by ONNX Runtime on this host's CPU"
        return first.model_copy(update={"description": description})

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        return [{name: known[name] for name in self._outputs} for known in self._tensors(samples)]

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        return time_runs(lambda: self.run([sample]), runs)

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile:
        if self.describe().executed_on == "host":
            return Profile(latency=measure(partial(self.time, sample), warmup, runs))
        # The CPU's parts ran here, and their time says nothing about the device's CPU.
        (known,) = self._tensors([sample])
        profiles = []
        for part, session in self._links:
            inputs = {name: known[name] for name in part.inputs}
            if isinstance(session, Profiler):
                profiles.append(session.profile(inputs, warmup, runs))
            elif not part.on_cpu:
                profiles.append(
                    Profile(latency=measure(partial(session.time, inputs), warmup, runs))
                )
        return Profile(
            latency=sum_of_parts([profile.latency for profile in profiles]),
            layers=tuple(layer for profile in profiles for layer in profile.layers),
        )

    def close(self) -> None:
        self._opened.close()

    def _tensors(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        tensors = [dict(sample) for sample in samples]
        for part, session in self._links:
            results = session.run(
                [{name: known[name] for name in part.inputs} for known in tensors]
            )
            for known, outputs in zip(tensors, results, strict=True):
                known.update(outputs)
        return tensors
