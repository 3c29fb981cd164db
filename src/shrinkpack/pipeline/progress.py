"""How a run tells its caller what is going on. This base class is silent; the CLI and the Python API extend it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shrinkpack.errors import Problem


class Progress:
    def __init__(self) -> None:
        self.warnings: list[Problem] = []

    @contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[int], object]]:
        """A counted piece of work. Call what it gives with the number of items just finished."""
        yield lambda count: None

    def warn(self, problem: Problem) -> None:
        self.warnings.append(problem)
