"""Word a compiler's own figures, whose names end in their units."""

from collections.abc import Mapping, Sequence

from npucore.report.facts import NOTHING, size

Table = tuple[list[str], list[list[str]]]

_MOST_LAYERS = 10


def title(name: str) -> str:
    """Return a figure's name as a heading. The names of memories and units are acronyms."""
    words = name.removesuffix("_bytes").split("_")
    text = " ".join(w.upper() if w.endswith(("ram", "tcm", "pu", "ddr")) else w for w in words)
    return text[:1].upper() + text[1:]


def figure(name: str, costs: Mapping[str, int]) -> str:
    """Return one of the figures, with its unit unless the title has that."""
    if name not in costs:
        return NOTHING
    return size(costs[name]) if name.endswith("_bytes") else f"{costs[name]:,}"


def summary(costs: Mapping[str, int]) -> str:
    """Return all figures in one line."""
    return "; ".join(f"{title(name)} {figure(name, costs)}" for name in costs)


def lines(each: Sequence[Mapping[str, int]]) -> list[tuple[str, list[str]]]:
    """Return each figure's title, with its cell for each of several rows."""
    return [(title(name), [figure(name, costs) for costs in each]) for name in _names(each)]


def layer_table(layers: Mapping[str, Mapping[str, int]], most: int | None = _MOST_LAYERS) -> Table:
    """Return the layers' figures, those first that have most of the first figure."""
    names = _names(list(layers.values()))
    ranked = sorted(layers, key=lambda node: -layers[node].get(names[0], 0))[:most]
    cells = [[node, *(figure(name, layers[node]) for name in names)] for node in ranked]
    return ["Layer", *map(title, names)], cells


def _names(each: Sequence[Mapping[str, int]]) -> list[str]:
    return list(dict.fromkeys(name for costs in each for name in costs))
