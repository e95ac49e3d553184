"""Ask a row's target about each node of one graph. A large one goes in blocks, each form once."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from npucore.building.fusion import fuse_into
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Quantized, Review, Verdict
from npucore.contracts.errors import BackendError, UnavailableError
from npucore.contracts.faults import GraphFacts
from npucore.contracts.records import updated
from npucore.contracts.tensors import TensorSpec
from npucore.domains.vision.pipeline import Pipeline
from npucore.graph.cutting import bytes_of, cut_where_least_crosses, weight_count
from npucore.graph.files import load_model
from npucore.graph.partition import Partition, extract
from npucore.graph.repeats import first_alike
from npucore.graph.stored_tensors import LARGE_MODEL_BYTES
from npucore.graph.storing import store_model
from npucore.host.progress import tracked
from npucore.quant.adapting.indices import rounded_indices
from npucore.runtime.workers.client import RowWorker

# A compiler's memory grows with the activations too, which it tiles.
_BYTES_OF_AN_ACTIVATION = 0.25
_MOST_COUNTED_BYTES = 128 << 20  # More would force a cut through attention's scores.


@dataclass(frozen=True)
class Reviewer:
    """Gets the verdicts of the row's converter, and adds those that hold for every backend."""

    row: ResolvedRow
    worker: RowWorker
    network_inputs: Sequence[TensorSpec]

    def review(self, model: Model, pipeline: Pipeline) -> Review:
        """Return the verdict on each node, with the pipeline's fused steps in place."""
        graph = load_model(model)
        is_small = sum(map(_load_of, graph.graph)) <= LARGE_MODEL_BYTES
        if is_small or model.imported or pipeline.fused:
            review = self._asked(model, pipeline)
        else:
            review = self._by_block(model, graph, pipeline)
        refusals = {verdict.node: verdict for verdict in self._too_large(graph.graph)}
        return updated(review, verdicts=[refusals.get(one.node, one) for one in review.verdicts])

    def _by_block(self, model: Model, graph: ir.Model, pipeline: Pipeline) -> Review:
        runs = cut_where_least_crosses(graph.graph, _load_of, LARGE_MODEL_BYTES / 2)
        partitions = [Partition(run, on_cpu=False) for run in runs]
        firsts = first_alike(runs, self.row.recipe.overrides)
        distinct = sorted(set(firsts))
        reviews = {
            at: self._asked_if_able(
                store_model(extract(graph, partitions[at], partitions)), pipeline
            )
            for at in tracked("Checking each kind of block", distinct, len(distinct))
        }
        known = {one.node: one for review in reviews.values() for one in review.verdicts}
        verdicts = [
            updated(known[str(twin.name)], node=node.name)
            for run, first in zip(runs, firsts, strict=True)
            for node, twin in zip(run, runs[first], strict=True)
            if twin.name in known
        ]
        warnings = dict.fromkeys(text for review in reviews.values() for text in review.warnings)
        return Review.completing(
            model, verdicts, status="unknown", source="npucore", warnings=warnings
        )

    def _asked_if_able(self, block: Model, pipeline: Pipeline) -> Review:
        """A compiler can fail on a block's large inputs, which the whole model does not have."""
        try:
            return self._asked(block, pipeline)
        except BackendError as error:
            if isinstance(error, UnavailableError) or not self.worker.process.is_idle:
                raise
            reason = "Its block does not compile by itself, so only the build can tell."
            return Review.completing(block, (), status="unknown", source="npucore", reason=reason)

    def _asked(self, model: Model, pipeline: Pipeline) -> Review:
        row = self.row
        with tempfile.TemporaryDirectory(dir=self.worker.process.folder) as scratch:
            sketch = row.sketcher().sketch(model, Path(scratch))
            fused = fuse_into(sketch, pipeline, self.network_inputs, row, Path(scratch))
            return _with_rounded_indices(self.worker.stages.check(quantized=fused), sketch, row)

    def _too_large(self, graph: ir.Graph) -> Iterator[Verdict]:
        """Yield a refusal for each node that no binary can hold."""
        row, limit = self.row, self.row.binary_limit
        if limit is None:
            return
        sizes = {
            node: weight_count(node)
            * row.recipe.overrides.get(str(node.name), row.recipe.precision).weight_bits
            / 8
            for node in graph
        }
        total = sum(sizes.values())
        if total > limit and not row.can_cut_binaries:
            raise BackendError(
                f"the weights take {total / 1e6:.3g} MB, and a binary holds {limit / 1e6:g} MB. "
                "Only npucore's quantizer cuts a model by itself: use that, or set boundaries."
            )
        for node in (node for node, size in sizes.items() if size > limit):
            yield Verdict.refusal(
                str(node.name),
                node.op_type,
                source="npucore",
                reason=f"Its weights take {sizes[node] / 1e6:.3g} MB, and a binary holds "
                f"{limit / 1e6:g} MB.",
                remedy="Raise max_binary_mb if the chip allows it, or give the node fewer bits.",
            )


def _load_of(node: ir.Node) -> float:
    results = min(sum(map(bytes_of, node.outputs)), _MOST_COUNTED_BYTES)
    return 4 * weight_count(node) + _BYTES_OF_AN_ACTIVATION * results


def _with_rounded_indices(review: Review, sketch: Quantized, row: ResolvedRow) -> Review:
    """Return the review with refusals for the nodes that are sure to round an index."""
    if "Cast" not in sketch.source.nodes.values():
        return review
    graph, facts = load_model(sketch.source).graph, GraphFacts(sketch.plan.precisions, {})
    refusals = {one.node: one for one in rounded_indices(graph, facts, row.recipe, row.rules)}
    return updated(review, verdicts=[refusals.get(one.node, one) for one in review.verdicts])
