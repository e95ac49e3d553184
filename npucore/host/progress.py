"""Show progress on stderr: as bars at a terminal, and as plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

from rich import progress
from rich.console import Console
from rich.table import Column

_ItemT = TypeVar("_ItemT")
_SECONDS_BETWEEN_LINES = 15
_SLOW_SECONDS = 2
_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


class Progress:
    """Progress tells the user what a command is doing, unless it is disabled."""

    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False)
        self._has_bars = enabled and self._console.is_interactive
        self._bars = progress.Progress(
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True)
            ),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn("{task.completed:.0f}/{task.total:.0f}"),
            progress.TimeRemainingColumn(compact=True),
            console=self._console,
            transient=True,
            disable=not self._has_bars,
            speed_estimate_period=300,  # A simulator can take many seconds for one sample.
            redirect_stdout=False,
        )

    def say(self, text: str) -> None:
        """Print one line."""
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def step(self, title: str, total: int | None = None) -> Iterator[progress.TaskID]:
        """Show `title` while the block runs."""
        if not self._has_bars:
            self.say(title)
        task = self._bars.add_task(title, total=total)
        try:
            yield task
        finally:
            self._bars.remove_task(task)

    def track(
        self, title: str, items: Iterable[_ItemT], total: int, before: int = 0
    ) -> Iterator[_ItemT]:
        """Yield the items, and show the time that is left. `before` more are done already."""
        start = last_line = time.monotonic()
        with self.step(title, total) as task:
            self._bars.advance(task, before)
            for done, item in enumerate(items, before + 1):
                yield item
                self._bars.advance(task)
                now = time.monotonic()
                if not self._has_bars and now - last_line > _SECONDS_BETWEEN_LINES:
                    last_line = now
                    left = (now - start) / (done - before) * (total - done)
                    self._console.print(f"{title}: {done}/{total}, {left:.0f} s left")

    def __enter__(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        if self._has_bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        _current.set(self._outer)
        if self._has_bars:
            self._bars.stop()


def tracked(title: str, items: Iterable[_ItemT], total: int) -> Iterator[_ItemT]:
    """Yield the items. If they turn out to be slow, the running command shows their progress."""
    start, bars, rest = time.monotonic(), _current.get(), iter(items)
    for done, item in enumerate(rest, 1):
        yield item
        if bars is not None and done < total and time.monotonic() - start > _SLOW_SECONDS:
            yield from bars.track(title, rest, total, done)
