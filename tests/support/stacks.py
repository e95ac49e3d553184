"""A stack of small transformer blocks, and samples for it."""

import numpy as np
import onnx

from support.models import parse

TOKENS, WIDTH = 8, 128


def write_stack(folder, blocks=4, tokens=TOKENS):
    """Return the config. The weights fit float16, as a checkpoint's do."""
    random, weights, text = np.random.default_rng(0), {"gain": np.ones(WIDTH, np.float32)}, ""
    for n in range(blocks):
        for name, shape in ((f"up{n}", (WIDTH, 2 * WIDTH)), (f"down{n}", (2 * WIDTH, WIDTH))):
            weights[name] = np.float32(np.float16(random.normal(size=shape) / 16))
        text += f"""[norm{n}] n{n} = LayerNormalization (s{n}, gain)
            [widen{n}] u{n} = MatMul (n{n}, up{n}) [relu{n}] r{n} = Relu (u{n})
            [narrow{n}] d{n} = MatMul (r{n}, down{n}) [add{n}] s{n + 1} = Add (s{n}, d{n})
            """
    ends = f"(float[1,{tokens},{WIDTH}] s0) => (float[1,{tokens},{WIDTH}] s{blocks})"
    onnx.save(parse(f"{ends} {{ {text} }}", **weights), folder / "stack.onnx")
    for name, count in (("calibration", 12), ("evaluation", 3)):
        np.save(folder / name, random.standard_normal((count, 1, TOKENS, WIDTH), np.float32))
    data = {name: folder / f"{name}.npy" for name in ("calibration", "evaluation")}
    return {"model": folder / "stack.onnx", **data, "quantization": {"precision": "w8a16"}}
