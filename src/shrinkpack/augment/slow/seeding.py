"""Code that is not ours draws from generators that we cannot pass to it, so they are seeded while it runs."""

import gc
import random
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS = 20_000  # The search for generators ends here, since a function may refer to a whole program.
_MOST_ITEMS = 500  # A longer list or dict holds data, and is not searched.
_KINDS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_TURN = threading.RLock()  # All threads share the global generators, so they take turns.


@contextmanager
def seeded(seed: int, device: torch.device, own: Sequence[Any] = ()) -> Iterator[None]:
    """Seed the global generators and the `own` ones, and put them all back afterwards."""
    generators = [random, np.random, torch.default_generator, *_of_device(device), *own]
    seeds = np.random.SeedSequence(seed).generate_state(len(generators)).tolist()
    with _TURN:
        states = list(map(_state, generators))
        try:
            for generator, its_seed in zip(generators, seeds, strict=True):
                _seed(generator, its_seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                _restore(generator, state)


def forget_turn() -> None:
    """Free the generators in a forked process, where the thread whose turn it was does not exist."""
    global _TURN
    _TURN = threading.RLock()


def generators_in(code: object) -> list[Any]:
    """Find the generators that some code keeps for itself, as every transform of Albumentations does.

    Unseeded, they would repeat the same numbers in every worker and every epoch.
    """
    kinds = (item for item in reachable(code) if issubclass(type(item), _KINDS))
    return [item for item in kinds if not isinstance(item, random.SystemRandom)]


def reachable(code: object) -> Iterator[Any]:
    """Yield some code, and the objects that it holds or names, nearest first."""
    seen, queue = {id(code)}, deque([code])
    while queue and len(seen) < _MOST_OBJECTS:
        yield (item := queue.popleft())
        for part in () if issubclass(type(item), _KINDS) else _parts(item):
            if id(part) not in seen:
                seen.add(id(part))
                queue.append(part)


def names_in(code: CodeType) -> list[str]:
    """List the globals and attributes that a function names, in its comprehensions and lambdas too."""
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in names_in(each))
    return [*code.co_names, *inner]


def _parts(item: Any) -> Iterable[object]:
    kind = type(item)
    if kind is FunctionType:
        named = [item.__globals__[name] for name in names_in(item.__code__) if name in item.__globals__]
        return [*named, item.__closure__, item.__defaults__, item.__kwdefaults__]
    if issubclass(kind, type | ModuleType) or (kind in (list, tuple, dict, set) and len(item) > _MOST_ITEMS):
        return ()
    methods = [vars(kind).get(name) for name in ("__call__", "forward")]
    return [*gc.get_referents(item), *methods]


def _of_device(device: torch.device) -> list[torch.Generator]:
    if device.type == "cuda" and torch.cuda.default_generators:
        return [torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]]
    return [torch.mps._get_default_mps_generator()] if device.type == "mps" else []


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        _restore(generator, type(generator.bit_generator)(seed).state)
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)
