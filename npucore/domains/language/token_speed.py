"""Derive a language model's speed from the latencies of its two variants."""

import math

from npucore.contracts.artifacts import Latency
from npucore.domains.language.settings import Language
from npucore.results.generation import TokenSpeed

_LONGEST_PROMPT = 128


def token_speed(
    shapes: Language, decode: Latency | None, prefill: Latency | None
) -> TokenSpeed | None:
    """Return the network's speed, or None unless both latencies are whole and of one source."""
    if decode is None or prefill is None or decode.source != prefill.source:
        return None
    if decode.is_partial or prefill.is_partial or not decode.p50_ms:
        return None
    prompt_tokens = min(shapes.context // 2, _LONGEST_PROMPT)
    return TokenSpeed(
        source=decode.source,
        estimated_for=decode.estimated_for,
        tokens_per_second=1000 / decode.p50_ms,
        first_token_ms=math.ceil(prompt_tokens / shapes.chunk) * prefill.p50_ms,
        prompt_tokens=prompt_tokens,
    )
