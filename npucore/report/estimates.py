"""Lay out the result of `estimate` as tables."""

from collections.abc import Sequence

from npucore.report import facts
from npucore.results.estimates import EstimatedRow

Table = tuple[list[str], list[list[str]]]


def is_grid(rows: Sequence[EstimatedRow]) -> bool:
    """Return True if the rows read better as chips by precisions than as a list."""
    cells = {(row.target, row.precision) for row in rows if row.target}
    is_predicted = not any(row.costs for row in rows)
    return is_predicted and len(cells) == len(rows) > len({row.target for row in rows}) > 1


def _cell(row: EstimatedRow | None) -> str:
    if row is None or row.latency is None:
        return facts.NOTHING
    if row.latency.source != "predicted":
        return (
            f"{facts.milliseconds(row.latency.p50_ms)} ({facts.SPEED_SOURCES[row.latency.source]})"
        )
    mark = " *" if row.warnings else ""
    return f"{facts.milliseconds(row.latency.p50_ms)} ({facts.interval(row.latency)}){mark}"


def latency_table(rows: Sequence[EstimatedRow]) -> Table:
    """Return the headings and the lines of the predictions, in milliseconds."""
    if not is_grid(rows):
        lines = [[r.name, r.target or facts.NOTHING, str(r.precision), _cell(r)] for r in rows]
        return ["Row", "Target", "Precision", "Predicted ms (80% interval)"], lines
    by_cell = {(row.target, row.precision): row for row in rows}
    precisions = list(dict.fromkeys(row.precision for row in rows))
    precisions.sort(key=lambda p: (p.weight_bits, p.activation_bits) if p else (0, 0), reverse=True)
    lines = [
        [str(target), *(_cell(by_cell.get((target, precision))) for precision in precisions)]
        for target in dict.fromkeys(row.target for row in rows)
    ]
    return ["Predicted ms", *map(str, precisions)], lines


def remarks_by_chip(rows: Sequence[EstimatedRow]) -> dict[str, list[str]]:
    """Return the chips that each warning is about. None is listed if it is about all of them."""
    chips: dict[str, list[str]] = {}
    for warning in dict.fromkeys(warning for row in rows for warning in row.warnings):
        about = [row for row in rows if warning in row.warnings]
        names = dict.fromkeys(str(row.target) for row in about)
        chips[warning] = [] if len(about) == len(rows) else list(names)
    return chips


def layer_table(rows: Sequence[EstimatedRow]) -> tuple[str, Table] | None:
    """Return the costliest layers of the fastest row, with that row's name."""
    predicted = [(row.latency.p50_ms, row) for row in rows if row.latency and row.layers]
    if not predicted:
        return None
    total, row = min(predicted, key=lambda pair: (bool(pair[1].warnings), pair[0]))
    lines = [
        [layer.node, layer.op_type, facts.milliseconds(layer.ms), f"{100 * layer.ms / total:.0f}%"]
        for layer in row.layers
    ]
    return row.name, (["Node", "Operator", "ms", "Share"], lines)
