"""Define the result of `generate`, and the speed of a language model."""

from pathlib import Path
from typing import Literal, TypeAlias

from npucore.contracts.artifacts import ExecutedOn, Processor
from npucore.contracts.records import Document, Record

StopReason: TypeAlias = Literal["end", "max_tokens", "context"]


class TokenSpeed(Record):
    """Says how fast a language model answers a prompt of `prompt_tokens`."""

    source: Literal["measured", "predicted", "vendor_estimate", "roofline"]
    """Where the latencies came from. With `roofline`, no chip can be this fast."""
    estimated_for: str | None = None
    tokens_per_second: float | None
    """The rate after the first token. It is None for an answer of one token."""
    first_token_ms: float
    prompt_tokens: int


class Generation(Document):
    """The result of `generate`."""

    bundle: Path
    image: Path | None = None
    """The file that a diffusion pipeline wrote. It has no text and no tokens."""
    text: str = ""
    tokens: tuple[int, ...] = ()
    prompt_tokens: int = 0
    stop_reason: StopReason = "end"
    """Why the answer stops: the model ended it, it has `max_tokens`, or the context is full."""
    executed_on: ExecutedOn
    processor: Processor
    executor: str
    speed: TokenSpeed | None = None
    """The measured speed, with the host's work. A simulator or an emulator is not timed."""
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return self.text


class DecodeScores(Record):
    """The figures of decode steps in closed loop, at the far end of the context."""

    variant: str
    windows: int
    sqnr_db: float
    kl_divergence: float
    prefill_kl_divergence: float
    """What the row's prefill step gives on the same tokens."""
