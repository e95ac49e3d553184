"""Run in `generate`'s worker, and hold the model while it answers."""

import atexit
import time
from pathlib import Path
from typing import Any

from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import listed
from npucore.domains.language.answer import Answer, Request
from npucore.domains.language.domain import Text
from npucore.results.generation import Generation, TokenSpeed
from npucore.runtime.locate import Locator
from npucore.runtime.open import domain_of, load_here


class GenerateServer:
    """Takes a prompt with `start`, and gives its answer through `next_piece`."""

    def start(
        self, path: Path, options: dict[str, Any], execute_on: ExecutedOn | None, request: Request
    ) -> None:
        """Load the bundle."""
        deployment = Locator(options=options, execute_on=execute_on).find(path)
        domain = domain_of(deployment.bundle)
        assert isinstance(domain, Text)
        processor = domain.processor
        self._path = path
        self._unapplied = processor.description.unapplied_sampling
        self._model = load_here(deployment, str(path))
        atexit.register(self._model.close)
        self._answer = Answer(processor, request)
        self._pieces = self._answer.pieces(self._model)
        self._text = ""
        self._token_ms: list[float] = []
        processor.embeddings  # noqa: B018  Loading the table is no part of the first token's time.

    def next_piece(self) -> str | None:
        """Return the text of the next token, or None at the end."""
        if self._answer.stop_reason is not None:
            return None
        start = time.perf_counter()
        piece = next(self._pieces)
        self._token_ms.append(1000 * (time.perf_counter() - start))
        self._text += piece
        return piece

    def result(self) -> Generation:
        """Return the whole answer, and what produced it."""
        answer, execution = self._answer, self._model.execution
        assert answer.stop_reason is not None
        warnings = list(execution.warnings)
        if self._unapplied:
            warnings.append(f"The model recommends {listed(self._unapplied)}, which npucore lacks.")
        if answer.stop_reason == "context":
            warnings.append(
                "The context is full, so the answer is cut short. Build with a larger "
                "language.context."
            )
        return Generation(
            bundle=self._path,
            text=self._text,
            tokens=tuple(answer.tokens),
            prompt_tokens=len(answer.prompt_tokens),
            stop_reason=answer.stop_reason,
            executed_on=execution.executed_on,
            processor=execution.processor,
            executor=execution.description,
            speed=self._speed() if execution.is_real else None,
            warnings=tuple(warnings),
        )

    def _speed(self) -> TokenSpeed:
        first, *later = self._token_ms
        return TokenSpeed(
            source="measured",
            tokens_per_second=1000 * len(later) / sum(later) if later else None,
            first_token_ms=first,
            prompt_tokens=len(self._answer.prompt_tokens),
        )
