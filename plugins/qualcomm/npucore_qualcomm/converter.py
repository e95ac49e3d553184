"""Combines what is known about each node into a review."""

from collections.abc import Callable, Mapping
from pathlib import Path

from npucore.sdk import Model, Quantized, Review, Verdict, load_model
from npucore_qualcomm.target.known_problems import slow_spots, unsafe_nodes
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of, vtcm_mb_of

Judge = Callable[[Quantized, QualcommRow], Mapping[str, Verdict]]
"""Gives verdicts on the nodes that it knows something about."""


class QualcommConverter:
    """Asks `judges` in turn. A refusal stands; otherwise the first to have a view decides."""

    def __init__(self, row: QualcommRow, *judges: Judge) -> None:
        self._row = row
        self._judges = judges

    def convert(self, model: Model, folder: Path) -> Model:
        return model

    def check(self, quantized: Quantized) -> Review:
        row, nodes = self._row, quantized.source.nodes
        graph = load_model(quantized.source).graph
        verdicts = {}
        if runtime_of(row) not in {"cpu", "gpu"}:
            verdicts = {
                node: Verdict(
                    node=node,
                    op_type=nodes[node],
                    status="unsupported",
                    source="npucore",
                    reason=reason,
                    remedy=remedy,
                )
                for node, reason, remedy in unsafe_nodes(graph, quantized.plan, soc_of(row))
            }
        unasked = (
            "Nothing was asked, as other nodes are unsafe." if verdicts else "The build decides."
        )
        for judge in () if verdicts else self._judges:
            for node, verdict in judge(quantized, row).items():
                if node not in verdicts or verdict.status == "unsupported":
                    verdicts[node] = verdict
        is_htp = runtime_of(row) == "htp"
        return Review(
            verdicts=tuple(
                verdicts.get(node)
                or Verdict(
                    node=node, op_type=op_type, status="unknown", source="npucore", reason=unasked
                )
                for node, op_type in nodes.items()
            ),
            warnings=tuple(slow_spots(graph, quantized.plan, vtcm_mb_of(row)) if is_htp else ()),
        )
