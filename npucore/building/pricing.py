"""Ask a row's compiler what a program costs, without making a bundle of it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from npucore.building.compile import estimate_latency
from npucore.building.model_files import copy_quantized
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Latency, Quantized
from npucore.contracts.costs import joined_costs
from npucore.contracts.program import SOLE
from npucore.contracts.records import Record
from npucore.runtime.timing import sum_of_parts
from npucore.runtime.workers.client import RowWorker


class Quote(Record):
    """A compiler's figures for one variant. Only one that compiles drafts gives costs."""

    estimate: Latency | None = None
    costs: dict[str, int] = {}
    layer_costs: dict[str, dict[str, int]] = {}


def quote(
    worker: RowWorker, row: ResolvedRow, parts: Sequence[Quantized], *, is_split: bool
) -> Quote:
    """Return the figures of the target's parts together."""
    drafts, answers = [], []
    for quantized in parts:
        draft = None
        if row.plugins.backend.compiles_drafts:
            folder = Path(tempfile.mkdtemp(dir=worker.process.folder))
            placed = copy_quantized({SOLE: quantized}, folder)
            draft = (worker.stages.compile(variants=placed, folder=folder) or {})[SOLE]
            drafts.append(draft)
        answers.append(estimate_latency(worker, quantized, draft)[0])
    estimates, estimate = [answer for answer in answers if answer is not None], None
    if len(estimates) == len(parts):
        estimate = sum_of_parts(estimates) if is_split else estimates[0]
    return Quote(
        estimate=estimate,
        costs=joined_costs(draft.costs for draft in drafts),
        layer_costs={node: own for draft in drafts for node, own in draft.layer_costs.items()},
    )
