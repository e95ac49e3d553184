"""Score classes and texts, which a model of any domain may give."""

from collections.abc import Sequence
from unicodedata import normalize

from npucore.contracts.assessment import Drop
from npucore.contracts.tensors import Sample
from npucore.data.inputs import PreparedInput
from npucore.domains.domain import Task, TaskResults
from npucore.domains.vision.fusing import result_names
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.postprocess import TopK
from npucore.metrics.classification import TOP_K, paired_drop, percent, rank_of
from npucore.metrics.text import character_error_rate


class Classification(Task):
    """Ranks classes by a vector of scores, or takes the ranking of a fused top-k."""

    def __init__(self, output: str, labels: Sequence[int] | None, pipeline: Pipeline) -> None:
        self._output = output
        self._labels = labels
        fused = [step for label, step in pipeline.postprocess.items() if label in pipeline.fused]
        self._top_k = next((step for step in fused if isinstance(step, TopK)), None)
        self._row_output = result_names(pipeline)[0] if fused else output
        self._is_fused = bool(fused)
        self._agreements: list[bool] = []
        self._reference_ranks: list[int] = []
        self._row_ranks: list[int] = []

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        """Count where the reference's best class, and the label, rank on each side."""
        scores = expected[self._output]
        self._agreements.append(self._row_rank(int(scores.argmax()), actual) == 0)
        if self._labels is not None:
            self._reference_ranks.append(rank_of(self._labels[position], scores))
            self._row_ranks.append(self._row_rank(self._labels[position], actual))

    def results(self) -> TaskResults:
        """Return the top-1 agreement, and each top-k accuracy that the row's outputs can show."""
        metrics = {"top1_agreement": percent(self._agreements)}
        drops = {}
        for name, k in TOP_K.items():
            if self._row_ranks and (self._top_k is None or k <= self._top_k.k):
                hits = [rank < k for rank in self._row_ranks]
                metrics[name] = percent(hits)
                drops[name] = paired_drop([rank < k for rank in self._reference_ranks], hits)
        return metrics, drops

    @property
    def trials(self) -> int:
        """Return the number of samples, or of steps."""
        return len(self._agreements)

    def outputs_read(self, outputs: Sequence[str]) -> Sequence[str]:
        return outputs if self._is_fused else [self._output]

    def _row_rank(self, label: int, outputs: Sample) -> int:
        if self._top_k is None:
            return rank_of(label, outputs[self._row_output])
        ranking = outputs["classes"].reshape(-1).tolist()
        return ranking.index(label) if label in ranking else len(ranking)


class Transcription(Task):
    """Compares the row's texts with the reference's, and with any labelled ones."""

    def __init__(self, labels: Sequence[str] | None) -> None:
        self._labels = labels
        self._seen_labels: list[str] = []
        self._reference_texts: list[str] = []
        self._row_texts: list[str] = []

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        """Keep both texts, composed as a label that someone typed would be."""
        self._reference_texts.append(normalize("NFC", expected["text"].item()))
        self._row_texts.append(normalize("NFC", actual["text"].item()))
        if self._labels is not None:
            self._seen_labels.append(normalize("NFC", self._labels[position]))

    def results(self) -> TaskResults:
        """Return the share of characters that agree, and with labels the character error rate."""
        metrics = {}
        if any(self._reference_texts):
            changed = character_error_rate(self._reference_texts, self._row_texts)
            metrics["character_agreement"] = max(100 - changed, 0.0)
        if self._labels is None:
            return metrics, {}
        reference = character_error_rate(self._seen_labels, self._reference_texts)
        row = character_error_rate(self._seen_labels, self._row_texts)
        return metrics | {"cer": row}, {"cer": Drop(reference=reference, drop=row - reference)}

    @property
    def trials(self) -> int:
        """Return the number of the reference's characters."""
        return sum(map(len, self._reference_texts))
