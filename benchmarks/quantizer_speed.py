"""Measure the time and memory of a whole calibration, in turns with ONNX Runtime's.

Both start from the same ONNX file. Only npucore also decodes the images, and scores 8 others.

Usage: python benchmarks/quantizer_speed.py CONFIG PEERS_PYTHON
"""

import sys

from contest import contest

ROUNDS = 3


def main(config: str, peers_python: str) -> None:
    with contest(config, peers_python) as run:

        def ours(method: str, count: int):
            recipe = {"method": method, "algorithms": []}
            data = run.limited("calibration", count) | run.limited("evaluation", 8)
            return run.ours(quantization=recipe, **data)

        def best(costs):
            return min(costs, key=lambda cost: cost.seconds)

        turns = [
            (run.peer("ort-MinMax", 200, normalised=False), ours("minmax", 200))
            for _ in range(ROUNDS)
        ]
        theirs, minmax = map(best, zip(*turns, strict=True))
        print(f"ONNX Runtime MinMax, 200 samples: {theirs}")
        print(f"minmax: {minmax}, {minmax.seconds / theirs.seconds:.2f} of its time")
        theirs = run.peer("ort-Percentile", 100, normalised=False)
        print(f"ONNX Runtime Percentile, 100 samples: {theirs}")
        for method in ("percentile", "mse", "entropy"):
            cost = best([ours(method, 100) for _ in range(ROUNDS)])
            print(f"{method}: {cost}, {theirs.seconds / cost.seconds:.1f} times faster")


if __name__ == "__main__":
    main(*sys.argv[1:])
