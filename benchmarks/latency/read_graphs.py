"""Normalise each ONNX model, and keep its layers as `GRAPHS/<name>.json`.

`fit.py` reads those. A model whose batch size is open gets a batch of 1.

Usage: python benchmarks/latency/read_graphs.py GRAPHS MODEL.onnx [MODEL.onnx ...]
"""

import sys
from pathlib import Path

from pydantic import TypeAdapter

from npucore.data.synthetic import synthetic_sample
from npucore.graph.edits import Edits
from npucore.graph.normalise import normalise
from npucore.latency.layers import Layer, read_layers

LAYERS = TypeAdapter(list[Layer])


def main(graphs: str, *models: str) -> None:
    Path(graphs).mkdir(parents=True, exist_ok=True)
    for model in map(Path, models):
        normalised = normalise(model, Edits(), lambda inputs, _: synthetic_sample(inputs))
        layers = read_layers(normalised.model.path)
        Path(graphs, f"{model.stem}.json").write_bytes(LAYERS.dump_json(layers))
        print(f"{model.stem} has {len(layers)} layers.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
