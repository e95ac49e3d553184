"""Define the kit's checks. Each raises CheckError unless the backend passes it."""

import json
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from npucore.config.rows.failures import RowError
from npucore.contracts.errors import InputError, UnavailableError
from npucore.contracts.stages import Profiler
from npucore.contracts.tensors import Sample
from npucore.exporting.bare_metal import write_bare_folder
from npucore.exporting.model_folder import write_model_folder
from npucore.graph.sessions import cpu_session, infer
from npucore.host.bundles import read_bundle
from npucore.runtime.sessions import Deployment
from npucore.testing.rig import CheckError, Rig, copied

_RUNS = 8


def _same(one: Sample, other: Sample) -> bool:
    return all(np.array_equal(one[name], other[name]) for name in one)


def sample_order(rig: Rig) -> None:
    """Check that several samples in one call give their results in order."""
    with rig.open() as session:
        alone = [copied(session.run([copied(sample)])[0]) for sample in rig.samples[:3]]
        together = session.run([copied(sample) for sample in rig.samples[:3]])
    if len(together) != 3 or not all(map(_same, alone, together)):
        raise CheckError("three samples in one call do not give their three results in order.")


def inputs_unchanged(rig: Rig) -> None:
    """Check that a session does not write into its inputs."""
    given = copied(rig.samples[0])
    with rig.open() as session:
        session.run([given])
    if not _same(rig.samples[0], given):
        raise CheckError("the session wrote into its input. Copy it first.")


def outputs_not_aliased(rig: Rig) -> None:
    """Check that an output is no view of an input, or of a buffer that is reused."""
    given = copied(rig.samples[0])
    with rig.open() as session:
        first = session.run([given])[0]
        kept = copied(first)
        session.run([copied(rig.samples[1])])
        is_shared = any(np.shares_memory(a, b) for a in first.values() for b in given.values())
        if is_shared or not _same(kept, first):
            raise CheckError("an output is a view of an input or of a reused buffer. Copy it.")


def moved_bundle(rig: Rig) -> None:
    """Check that a bundle still runs after it has moved to another folder."""
    bundle = rig.build()
    elsewhere = Path("moved é/bundle").absolute()
    details = json.dumps(bundle.manifest.compiled.details, ensure_ascii=False)
    for text in re.findall(r'"((?:/|[A-Za-z]:\\\\)[^"]+)"', details):
        if Path(json.loads(f'"{text}"')).exists():
            raise CheckError(f"the manifest points outside the bundle, at {text}.")
    shutil.copytree(bundle.path, elsewhere)
    shutil.rmtree(bundle.path)
    rig.require_accurate(read_bundle(elsewhere))


def executed_on(rig: Rig) -> None:
    """Check that a session runs where it was asked to, and says so truthfully."""
    bundle = rig.build()
    declared = rig.row.plugins.backend.executes_on
    for named in (None, *declared):
        row = replace(rig.row, execute_on=named)
        try:
            row.plugins.backend.validate(row.for_plugins)
            with replace(rig, row=row).open(bundle) as session:
                said = session.describe()
                result = session.run([copied(rig.samples[0])])[0]
        except (InputError, UnavailableError):
            if named is None:
                raise
            continue
        if said.executed_on not in ([named] if named else declared):
            wanted = f"was asked for {named}" if named else f"declares {', '.join(declared)}"
            raise CheckError(f"it says {said.executed_on}, but {wanted}.")
        if said.processor != bundle.manifest.compiled.processor:
            raise CheckError(f"it runs on the {said.processor}, but was compiled for another.")
        claims_chip = said.processor != "cpu" and said.is_real
        is_float = not rig.row.recipe.has_integers
        if claims_chip and is_float and bundle.manifest.simulation:
            path = bundle.path / bundle.manifest.simulation
            on_cpu = (infer(cpu_session(path, optimise=o), rig.samples[0]) for o in (False, True))
            if any(_same(outputs, result) for outputs in on_cpu):
                raise CheckError(f"it claims the {said.processor}, but equals this CPU exactly.")


def latency(rig: Rig) -> None:
    """Check that an estimate names its chip, and that measured times fit the wall time."""
    bundle = rig.build()
    estimate = bundle.manifest.estimate
    if estimate and not (estimate.p50_ms > 0 and estimate.estimated_for):
        raise CheckError("an estimate must be positive, and name its chip in estimated_for.")
    with rig.open(bundle) as session:
        if not session.describe().is_real:
            return
        start = time.perf_counter()
        if isinstance(session, Profiler):
            measured = session.profile(rig.samples[0], 0, _RUNS).latency
            times = [measured.p50_ms / 2] * _RUNS  # Half of the runs take the median or longer.
            is_real = measured.source == "measured"
        else:
            times = list(session.time(rig.samples[0], _RUNS))
            is_real = len(times) == _RUNS and len(set(times)) > 1
        wall = 1000 * (time.perf_counter() - start)
    if not is_real or min(times) <= 0 or sum(times) > wall:
        raise CheckError(f"{_RUNS} runs in {wall:.3g} ms cannot have taken {times[:3]} ms each.")


def truthful_check(rig: Rig) -> None:
    """Check that a model whose nodes are all called supported builds and runs."""
    verdicts = rig.review().verdicts
    if missing := rig.project.model.nodes.keys() - {verdict.node for verdict in verdicts}:
        raise CheckError(f"it gives no verdict on {min(missing)}.")
    if any(verdict.status == "unsupported" and not verdict.reason for verdict in verdicts):
        raise CheckError("it refuses a node without a reason.")
    try:
        with rig.open() as session:
            session.run([copied(rig.samples[0])])
    except (CheckError, UnavailableError):
        raise
    except Exception as error:
        if isinstance(error, RowError) and error.is_unavailable:
            raise
        if all(verdict.status == "supported" for verdict in verdicts):
            raise CheckError(f"it is called supported, but then: {error}") from error
        raise CheckError(str(error), "unsupported") from error


def variants(rig: Rig) -> None:
    """Check that each variant takes its own shapes, in any order."""
    wide = rig.samples[0]
    rig.require_alike([wide, {"x": wide["x"][..., :4]}, rig.samples[1]])


def state(rig: Rig) -> None:
    """Check that a model which is fed its own state stays with float over several steps."""
    rig.require_alike(rig.samples[:2])


def export(rig: Rig) -> None:
    """Check that an export's files exist, and that its ports are the bundle's tensors."""
    deployment, folder = Deployment(rig.row, rig.build()), Path("export").absolute()
    if not deployment.bundle.manifest.compiled.files:
        raise CheckError("the bundle has no compiled file to export.", "unsupported")
    folder.mkdir()
    workers = rig.project.workers
    if rig.row.plugins.backend.is_bare_metal:
        write_bare_folder([deployment], folder, workers)
    else:
        write_model_folder([deployment], folder, workers, frame_size=None, cpu_fallback=False)
