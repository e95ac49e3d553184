"""Find the sets of nodes that earn the most for their price.

A set pays for each of its nodes, and for each edge that leaves it. It earns each reward whose nodes
it all holds. For one rate of exchange between the two, the best set is a minimum cut of a network.
As rewards gain in worth, that set only grows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

_ALL_PRICES = 1 << 24  # Capacities are integers of 32 bits.
_UNCUTTABLE = 1 << 29
_RATES = np.geomspace(1e-3, 1e7, 240)


def best_subsets(
    prices: Mapping[str, float],
    edges: Mapping[tuple[str, str], float],
    rewards: Sequence[tuple[Collection[str], float]],
) -> Iterator[set[str]]:
    """Yield growing sets. No other set earns more than one of these for the same price or less."""
    names = [*prices]
    index = {name: at for at, name in enumerate(names)}
    source, sink = len(names) + len(rewards), len(names) + len(rewards) + 1
    unit = _ALL_PRICES / (sum(prices.values()) + sum(edges.values()) or 1)
    arcs = [(index[name], sink, 1 + unit * price) for name, price in prices.items()]
    for (one, other), price in edges.items():
        arcs += [(index[one], index[other], unit * price), (index[other], index[one], unit * price)]
    for at, (nodes, _) in enumerate(rewards, len(names)):
        arcs += [(at, index[name], _UNCUTTABLE) for name in nodes]
    starts, ends, fixed = np.array(arcs).reshape(-1, 3).T
    places = np.r_[starts, [source] * len(rewards)], np.r_[ends, len(names) : source]
    worth = np.array([reward for _, reward in rewards])
    known = 0
    for rate in _RATES if rewards else ():
        offered = (rate * _ALL_PRICES * worth / worth.sum()).clip(max=2 * _ALL_PRICES)
        capacities = np.r_[fixed, offered].astype(np.int32)
        network = csr_array((capacities, np.array(places, np.int32)), (sink + 1, sink + 1))
        has_room = (network - maximum_flow(network, source, sink).flow) > 0
        reached = breadth_first_order(has_room, source, return_predecessors=False)
        chosen = {names[at] for at in reached if at < len(names)}
        if len(chosen) > known:
            known = len(chosen)
            yield chosen
