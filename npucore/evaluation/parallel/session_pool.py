"""Sessions that stay loaded from one shard to the next, for threads to borrow."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.bundle import Bundle
from npucore.runtime.workers.client import RemoteSession, Workers, remote_session

Load = Callable[[], tuple[ResolvedRow, Bundle]]


@dataclass(frozen=True)
class _Open:
    key: str
    session: RemoteSession
    ending: ExitStack


class OpenSessions:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._returned = threading.Condition()
        self._idle: list[_Open] = []
        self._opening_s: dict[str, float] = defaultdict(float)
        self._waited_s: dict[str, float] = defaultdict(float)

    @contextmanager
    def borrow(self, key: str, load: Load) -> Iterator[RemoteSession]:
        """`load` is called if a session must be opened. One that fails is not used again."""
        held = self._take(key) or self._open(key, load)
        with ExitStack() as on_failure:
            on_failure.push(held.ending)
            yield held.session
            on_failure.pop_all()
        with self._returned:
            self._idle.append(held)
            self._returned.notify_all()

    def rest(self, but: str | None = None) -> None:
        """Close the idle sessions, which hold memory and devices."""
        with ExitStack() as ending, self._returned:
            for held in [held for held in self._idle if held.key != but]:
                self._idle.remove(held)
                ending.push(held.ending)

    def _take(self, key: str) -> _Open | None:
        """Another session pays off only once waiting has cost as much as opening one does."""
        with self._returned:
            while not (found := next((held for held in self._idle if held.key == key), None)):
                if (patience := self._opening_s[key] - self._waited_s[key]) <= 0:
                    self._waited_s[key] = 0
                    return None
                start = time.monotonic()
                self._returned.wait(min(patience, 0.1))
                self._waited_s[key] += time.monotonic() - start
            self._idle.remove(found)
            return found

    def _open(self, key: str, load: Load) -> _Open:
        self.rest(but=key)
        job, bundle = load()
        start, ending = time.monotonic(), ExitStack()
        session = ending.enter_context(remote_session(job, bundle, self._workers))
        self._opening_s[key] = time.monotonic() - start
        return _Open(key, session, ending)
