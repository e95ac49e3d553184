"""Define the config's gates, each in its unit."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    WrapValidator,
    model_validator,
)

from npucore.contracts.settings import Settings, match_name
from npucore.metrics import AGREEMENT_METRICS, FIGURES, TASK_METRICS

LATENCY_GATE, MEMORY_GATE, SIZE_GATE = COST_GATES = "max_latency_ms", "max_memory_kb", "max_size_mb"
_BY_METRIC = ("max_drop", "min_function", "max_function")


def _without_percent_sign(given: object) -> object:
    return given.strip().removesuffix("%") if isinstance(given, str) else given


def _no_fraction(limit: float) -> float:
    if 0 < limit <= 1:
        raise ValueError(
            f"this limit is in percent, so {limit:g} would pass nearly any row. "
            f"Write {100 * limit:g}."
        )
    return limit


def _no_percentage(limit: float) -> float:
    if limit >= 10:
        raise ValueError(f"this figure is at most 1, and not in percent. Write {limit / 100:g}.")
    return limit


_Points = Annotated[float, BeforeValidator(_without_percent_sign)]
_Percent = Annotated[_Points, AfterValidator(_no_fraction)]
_Amount = Annotated[float, Field(gt=0, le=1e12)]
_Cosine = Annotated[float, AfterValidator(_no_percentage)]
_TaskMetric = Annotated[
    str, BeforeValidator(lambda n: match_name("task metric", n, [*TASK_METRICS, *FIGURES]))
]


def _either(limit: Any) -> WrapValidator:
    """Take one limit or one for each output. A plain union would report a fault twice."""

    def validate(given: object, handler: object) -> object:
        return TypeAdapter(dict[str, limit] if isinstance(given, dict) else limit).validate_python(
            given
        )

    return WrapValidator(validate)


class Gates(Settings):
    """The limits that every row must meet. Those on a figure of each output may name outputs."""

    min_sqnr_db: Annotated[float | dict[str, float], _either(float)] | None = None
    min_worst_slice_sqnr_db: Annotated[float | dict[str, float], _either(float)] | None = None
    min_cosine: Annotated[float | dict[str, float], _either(_Cosine)] | None = None
    min_embedding_cosine: _Cosine | None = None
    min_top1_agreement: _Percent | None = None
    min_detection_agreement: _Percent | None = None
    min_decision_agreement: Annotated[float | dict[str, float], _either(_Percent)] | None = None
    min_equal_values: Annotated[float | dict[str, float], _either(_Percent)] | None = None
    min_character_agreement: _Percent | None = None
    min_next_token_agreement: _Percent | None = None
    min_mask_iou: Annotated[float | dict[str, float], _either(_Percent)] | None = None
    min_psnr_db: Annotated[float | dict[str, float], _either(float)] | None = None
    min_ssim: Annotated[float | dict[str, float], _either(_Cosine)] | None = None
    min_si_sdr_db: Annotated[float | dict[str, float], _either(float)] | None = None
    min_rank_correlation: Annotated[float | dict[str, float], _either(_Cosine)] | None = None
    max_keypoint_error: Annotated[float | dict[str, float], _either(_Points)] | None = None
    max_angle_error: float | None = None
    max_kl_divergence: float | None = None
    min_function: dict[str, float] = {}
    max_function: dict[str, float] = {}
    max_drop: dict[_TaskMetric, _Points] = {}
    max_latency_ms: float | None = None
    max_memory_kb: _Amount | None = None
    max_size_mb: _Amount | None = None

    @property
    def limits_accuracy(self) -> bool:
        """Return True if there is any gate but those on latency, memory and size."""
        return bool(self._on_accuracy)

    @property
    def counts_hits(self) -> bool:
        """Return True if a gate is on a share of samples, which takes many of them to settle."""
        shares = [getattr(self, f"min_{metric}") for metric in AGREEMENT_METRICS]
        return bool(self.max_drop or any(shares))

    @property
    def by_output(self) -> dict[str, dict[str, float]]:
        """Return the limit of each output, for each gate that names outputs."""
        named = {gate: limits for gate, limits in self if isinstance(limits, dict)}
        return {gate: limits for gate, limits in named.items() if gate not in _BY_METRIC}

    def covers(self, output: str, *, is_counted: bool) -> bool:
        """Return True if a gate replaces our own limit on this output.

        A limit on the error's size says nothing of an output that `is_counted`, such as indices.
        """
        gates = self._on_accuracy - self.by_output.keys()
        gates |= {gate for gate, limits in self.by_output.items() if output in limits}
        on_counts = {"min_equal_values", "min_mask_iou"}
        return bool(gates & on_counts if is_counted else gates - on_counts)

    def sqnr_limit(self, output: str) -> float | None:
        """Return the least SQNR that a gate asks of this output."""
        limit = self.min_sqnr_db
        return limit.get(output) if isinstance(limit, dict) else limit

    @property
    def _on_accuracy(self) -> set[str]:
        return set(self.model_dump(exclude_defaults=True, exclude={*COST_GATES}))

    @model_validator(mode="before")
    @classmethod
    def _refuse_empty_limits(cls, given: Any) -> Any:
        """An empty gate would pass everything, and nobody would notice."""
        for key, limit in given.items() if isinstance(given, dict) else ():
            if limit is None or (limit == {} and str(key).casefold() not in _BY_METRIC):
                raise ValueError(f'"{key}" has no limit. Give one, or remove the key.')
        return given
