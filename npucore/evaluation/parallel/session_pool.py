"""This module keeps sessions loaded from one shard to the next, for threads to borrow."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import RemoteSession, Workers, remote_session


@dataclass(frozen=True)
class _PooledSession:
    key: str
    session: RemoteSession
    cleanup: ExitStack


class SessionPool:
    """A session pool lends each session to one thread at a time, and opens more as needed."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._returned = threading.Condition()
        self._idle: list[_PooledSession] = []
        self._seconds_to_open: dict[str, float] = defaultdict(float)
        self._seconds_waited: dict[str, float] = defaultdict(float)

    @contextmanager
    def borrow(self, key: str, load: Callable[[], Deployment]) -> Iterator[RemoteSession]:
        """Yield a session for `key`, and call `load` if one must be opened.

        A session that fails is closed, and is not lent again.
        """
        pooled = self._wait_for_idle(key) or self._open(key, load)
        with ExitStack() as on_failure:
            on_failure.push(pooled.cleanup)
            yield pooled.session
            on_failure.pop_all()
        with self._returned:
            self._idle.append(pooled)
            self._returned.notify_all()

    def close_idle(self, except_key: str | None = None) -> None:
        """Close the idle sessions, which hold memory and devices."""
        with ExitStack() as stack, self._returned:
            for pooled in self._idle[:]:
                if pooled.key != except_key:
                    self._idle.remove(pooled)
                    stack.push(pooled.cleanup)

    def _wait_for_idle(self, key: str) -> _PooledSession | None:
        """Return None once the threads have waited as long as opening a session takes.

        Without the wait, a quick model would load once on every core for no gain.
        """
        with self._returned:
            while True:
                for pooled in self._idle:
                    if pooled.key == key:
                        self._idle.remove(pooled)
                        return pooled
                seconds_left = self._seconds_to_open[key] - self._seconds_waited[key]
                if seconds_left <= 0:
                    self._seconds_waited[key] = 0
                    return None
                start = time.monotonic()
                self._returned.wait(min(seconds_left, 0.1))
                self._seconds_waited[key] += time.monotonic() - start

    def _open(self, key: str, load: Callable[[], Deployment]) -> _PooledSession:
        self.close_idle(except_key=key)
        deployment = load()
        start = time.monotonic()
        cleanup = ExitStack()
        session = cleanup.enter_context(remote_session(deployment, self._workers))
        self._seconds_to_open[key] = time.monotonic() - start
        return _PooledSession(key, session, cleanup)
