"""Run a fresh bundle on the vendor's code, on samples that reach the ends of its ranges."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from npucore.building.compile import PartCompiler
from npucore.building.parts import QuantizedPart
from npucore.building.verifying.blocks import BlockSampler
from npucore.building.verifying.faults import NodeFaultError
from npucore.building.verifying.locating import FaultLocator
from npucore.building.verifying.samples import affordable_samples
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import SIMULATORS, ExecutedOn
from npucore.contracts.bundle import MANIFEST, Bundle, Manifest, program_of
from npucore.contracts.errors import UnavailableError
from npucore.contracts.program import Program
from npucore.contracts.records import updated
from npucore.contracts.tensors import Sample
from npucore.data.synthetic import synthetic_sample
from npucore.host.memory import make_room_after
from npucore.project.project import Project
from npucore.quant.emulation.emulator import Emulation, emulate
from npucore.runtime.manifests import ManifestWriter
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import remote_session


def verify_row(
    project: Project,
    manifests: ManifestWriter,
    row: ResolvedRow,
    program: Program[QuantizedPart],
    folder: Path,
) -> None:
    """Check each compiled part, and note in the manifest what ran it. Raise RowError on a fault."""
    whole = Manifest.read(folder / MANIFEST)
    compiled = program_of(Bundle(folder, whole))
    places: list[ExecutedOn | None] = []
    is_exact = True
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        blocks = BlockSampler(
            PartCompiler(manifests, project.workers, with_estimate=False), row, Path(scratch)
        )
        for (variant, part), (_, bundle) in zip(program.graphs(), compiled.graphs(), strict=True):
            is_whole = row.execute_on == "device" or not blocks.is_too_heavy(bundle)
            for piece, own in [(part, bundle)] if is_whole else blocks.of(part):
                place, is_part_exact = _verify_part(project, row, piece, own, variant)
                is_exact &= is_part_exact and place != "emulator"
                places.append(place)
            is_exact &= is_whole
    verified_on = places[-1] if places and all(places) else None
    warnings = (*whole.warnings, *blocks.warnings)
    verified = updated(
        whole, verified_on=verified_on, is_emulated_exactly=is_exact, warnings=warnings
    )
    verified.write(folder / MANIFEST)


def crashing_node(
    project: Project, row: ResolvedRow, program: Program[QuantizedPart], crash: RowError
) -> NodeFaultError | None:
    """Return the node on which the row's compiler crashes, if halving finds one."""
    locators = (FaultLocator(project, row, part) for _, part in program.graphs())
    return next(filter(None, (locator.crash(crash) for locator in locators)), None)


def _verify_part(
    project: Project, row: ResolvedRow, part: QuantizedPart, bundle: Bundle, variant: str
) -> tuple[ExecutedOn | None, bool]:
    """Return what ran the bundle, if anything here can, and whether the emulator has its bits."""
    source = part.quantized.source
    is_random = any(op.startswith("Random") for op in source.nodes.values())
    if part.quantized.simulation is None or is_random or not row.has_runtime:
        return None, False
    emulation = emulate(part.quantized.simulation.path, row.arithmetic)
    samples = _samples(part, bundle.manifest, emulation)
    for place in _places(row):
        locator = FaultLocator(project, replace(row, execute_on=place), part, variant)
        deployment = Deployment(locator.row, bundle)
        try:
            with (
                at_stage("run"),
                suppress(UnavailableError),
                remote_session(deployment, project.workers) as session,
            ):
                outputs = list(session.stream(samples))
                break
        except RowError as error:
            raise (error.is_crash and locator.crash(error, samples)) or error from None
    else:
        return None, False
    executed_on = session.execution.executed_on
    with at_stage("verify"):
        return executed_on, locator.require_agreement(emulation, samples, outputs, executed_on)


def _places(row: ResolvedRow) -> Sequence[ExecutedOn | None]:
    """Return where to try the bundle. Our emulator would only be held to itself, so it is last."""
    if row.execute_on is None:
        return [None]
    named = [] if row.execute_on == "emulator" else [row.execute_on]
    simulator = next((one for one in SIMULATORS if one in row.plugins.backend.executes_on), None)
    places = [*named, simulator, row.execute_on]
    return list(dict.fromkeys(places))


def _samples(part: QuantizedPart, manifest: Manifest, emulation: Emulation) -> list[Sample]:
    if part.calibration is None:
        return [synthetic_sample(part.quantized.source.inputs)]
    count = max(affordable_samples(manifest.workload, is_exact=emulation.is_exact), 1)
    samples = part.calibration.extreme_samples(part.float_model, count)
    make_room_after(part.float_model.path)  # A model with state was run to get them.
    return samples
