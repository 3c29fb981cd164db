"""A function is told from another by a digest, so that no stale output is ever reused.

A module's digest covers its weights, the code of its classes and its attributes. Some attributes change merely because
it runs, as a cache or a counter does. A private file in the pack names those, so that they cause no work.
"""

import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import sha256
from os import PathLike
from types import CodeType, FunctionType

import numpy as np
import torch
from torch import Tensor, nn

from shrinkpack.digests import digest
from shrinkpack.precomputing.function import Function
from shrinkpack.store.storage import PRIVATE, Storage

_FILE = f"{PRIVATE}function.settled"
_DEPTH = 4  # how far into an attribute's objects the digest looks
_BOOKKEEPING = {*vars(nn.Module()), "_compiled_call_impl"}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")


class Identity:
    """`digest` is empty if nothing tells this function from another, and `weights` leaves out the attributes."""

    def __init__(self, function: Function, version: str | None, storage: Storage) -> None:
        self._modules = function.modules
        self._storage = storage
        self._volatile: set[str] = set()
        self.digest = self.weights = ""
        if not function.is_module and version is None:
            return
        try:
            weights = [_weights(module) for module in self._modules]
            self._attributes = _attributes(self._modules)
        except (RuntimeError, TypeError, ValueError):  # its weights are offloaded, sharded or not yet made
            if version is None:
                return
            self._modules, weights, self._attributes = [], [], {}
        device = function.device.type
        is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        precision = str(torch.get_autocast_dtype(device)) if is_autocast else None
        self.weights = digest(version, function.method if function.is_module else "", precision, weights)
        self.digest = self._without(())
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            noted = json.loads(storage.read(_FILE))
            if noted["steady"] == self._without(set(noted["volatile"])):
                self.digest, self._volatile = str(noted["digest"]), set(noted["volatile"])

    def note_changes(self) -> None:
        """Record which attributes running the function has changed."""
        if not self.digest:
            return
        before, after = self._attributes, _attributes(self._modules)
        changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        if changed - self._volatile:
            volatile = changed | self._volatile
            noted = {"digest": self.digest, "volatile": sorted(volatile), "steady": self._without(volatile)}
            self._storage.write(_FILE, [json.dumps(noted).encode()])

    def _without(self, names: Iterable[str]) -> str:
        return digest(
            self.weights, [(name, self._attributes[name]) for name in sorted(self._attributes.keys() - names)]
        )


def _uncompiled(module: nn.Module) -> nn.Module:
    return getattr(module, "_orig_mod", module)


def _weights(module: nn.Module) -> object:
    """Describe what running a module leaves as it is: its parameters, its structure and its code."""
    module = _uncompiled(module)
    buffers = dict(module.named_buffers(remove_duplicate=False))
    state = {name: describe(value) for name, value in module.state_dict().items() if name not in buffers}
    structure = [(name, type(part).__qualname__) for name, part in module.named_modules()]
    methods = [method for cls in _own_classes(module) for method in _methods(cls)]
    code = [[describe(method.__code__), describe(method.__defaults__)] for method in methods]
    traced = (torch.jit.ScriptModule, torch.fx.GraphModule)
    scripts = [getattr(part, "code", None) for part in module.modules() if isinstance(part, traced)]
    return state, structure, code, scripts


def _attributes(modules: Iterable[nn.Module]) -> dict[str, str]:
    """Return a digest of each buffer, hook, constant and other attribute of these modules and of their parts."""
    found: dict[str, str] = {}
    for number, module in enumerate(modules):
        for cls in _own_classes(_uncompiled(module)):
            found |= {f"{cls.__qualname__}.{name}": digest(describe(value)) for name, value in _constants(cls).items()}
        for path, part in _uncompiled(module).named_modules(prefix=str(number)):
            values = {name: value for name, value in vars(part).items() if name not in _BOOKKEEPING}
            values |= {name: list(getattr(part, name).values()) for name in _HOOKS}
            values |= dict(part.named_buffers(recurse=False))
            found |= {f"{path}.{name}": digest(describe(value)) for name, value in values.items()}
    return found


def describe(value: object, depth: int = _DEPTH) -> object:
    """Return plain data that differs when the value does, and is the same in every process."""
    if isinstance(value, Enum | torch.dtype | PathLike | complex | np.generic):
        return str(value)
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, Tensor):
        dense = (value.dequantize() if value.is_quantized else value).detach().to_dense().cpu().contiguous()
        return str(value.dtype), tuple(value.shape), sha256(dense.reshape(-1).view(torch.uint8).numpy().data).digest()
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, sha256(value.tobytes()).digest()
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, describe(value.co_consts)
    if not depth:
        return type(value).__qualname__
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return describe((value.__code__, value.__defaults__, value.__kwdefaults__, enclosed), depth)
    if isinstance(value, partial):
        return describe((value.func, value.args, value.keywords), depth)
    if isinstance(value, list | tuple):
        return [describe(item, depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(describe(item, depth - 1)) for item in value)
    if isinstance(value, Mapping):
        return [(describe(key, 0), describe(item, depth - 1)) for key, item in value.items()]
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return getattr(value, "__name__", None)
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    if isinstance(value, nn.Module):
        public |= value.state_dict()
    return type(value).__qualname__, describe(public, depth)


def _own_classes(module: nn.Module) -> list[type]:
    """Return the classes of a module and of its parts, but for torch's, so that a newer torch causes no work."""
    classes = dict.fromkeys(cls for part in module.modules() for cls in type(part).__mro__)
    return [cls for cls in classes if not cls.__module__.startswith(("torch.", "builtins"))]


def _methods(cls: type) -> list[FunctionType]:
    unwrapped = (inspect.unwrap(member) for member in vars(cls).values() if isinstance(member, FunctionType))
    return [method for method in unwrapped if isinstance(method, FunctionType)]


def _constants(cls: type) -> dict[str, object]:
    """Return the constants of a class, and the constants and functions of its file that its methods name."""
    named = {name: value for name, value in vars(cls).items() if not name.startswith("__")}
    for method in _methods(cls):
        named |= {name: method.__globals__[name] for name in method.__code__.co_names if name in method.__globals__}
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, str | int | float | tuple | Tensor)
        or (inspect.isfunction(value) and value.__module__ == cls.__module__ and name not in vars(cls))
    }
