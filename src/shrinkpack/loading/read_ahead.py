"""Runs the next read in the background while the current one is used."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from threading import Thread, current_thread
from typing import Generic, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")


def read_ahead(read: Callable[[Request], Result], requests: Iterable[Request]) -> Generator[Result, None, None]:
    """`map(read, requests)`, one result ahead.

    Each read has a thread of its own, which ends with it. So no thread is ever idle, and none is left behind even
    by an iterator that is abandoned but kept.
    """
    waiting = iter(requests)
    pending = next((_Read(read, request) for request in waiting), None)
    try:
        while pending is not None:
            pending.wait()
            result = pending.future.result()
            pending = next((_Read(read, request) for request in waiting), None)
            yield result
    finally:
        if pending is not None:
            pending.wait()


class _Read(Generic[Result]):
    def __init__(self, read: Callable[[Request], Result], request: Request) -> None:
        self.future: Future[Result] = Future()
        self._thread = Thread(target=self._run, args=(read, request), name="shrinkpack-read")
        self._thread.start()

    def _run(self, read: Callable[[Request], Result], request: Request) -> None:
        try:
            self.future.set_result(read(request))
        except BaseException as error:  # raised again where the result is asked for
            self.future.set_exception(error)

    def wait(self) -> None:
        if self._thread is not current_thread():  # the garbage collector can close the iterator from any thread
            self._thread.join()
