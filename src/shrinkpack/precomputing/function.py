"""The user's function is called here, and its outputs are checked before any is stored."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from shrinkpack.errors import DataError, Skip, UsageError, counted, is_out_of_memory, some
from shrinkpack.fields import BFLOAT16, ITEM_BYTES, dtype_name
from shrinkpack.loading.common.devices import resolve_device


def load_function(model: str) -> Callable[..., Any]:
    """Import MODULE:NAME, looking in the current folder too, and return what NAME() returns."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        function = resolve_name(model)()
    except Exception as error:
        remedy = "Give MODULE:NAME, such as nets:backbone where backbone() in nets.py returns the function"
        raise UsageError(f"--model {model} failed with {_explain(error)}. {remedy}.") from error
    if not callable(function):
        raise UsageError(f"--model {model}: it returned {type(function).__name__}. Have it return the function.")
    return function


class Function:
    """This wraps a module, a method of one, or any other callable that takes a batch of images.

    `modules` holds the module itself, or those that a plain function is seen to use.
    """

    def __init__(self, function: Callable[..., Any], device: str | int | torch.device | None) -> None:
        if isinstance(function, type):
            raise UsageError(f"{function.__name__} is a class. Pass an instance of it: {function.__name__}(...).")
        if isinstance(function, nn.parallel.DistributedDataParallel):  # whose ranks would wait for each other
            function = function.module
        self._function = function
        owner = getattr(function, "__self__", function)
        self.is_module = isinstance(owner, nn.Module)
        self.method = "" if owner is function else function.__name__
        self.modules = [owner] if isinstance(owner, nn.Module) else _modules_used_by(function)
        weights = [x for module in self.modules for x in chain(module.parameters(), module.buffers())]
        self._home = next((x.device for x in weights if not x.is_meta), None)
        self.device = resolve_device(device if device is not None else self._home or "auto")
        self._moves = device is not None and len({x.device for x in weights}) == 1 and self._home != self.device
        parameters = self.modules[0].parameters() if self.is_module else ()
        self.dtype = next((x.dtype for x in parameters if x.is_floating_point()), torch.float32)

    @contextmanager
    def ready(self) -> Iterator[None]:
        """Put the modules in evaluation mode and on the device, and afterwards back as they were."""
        with ExitStack() as stack:
            for module in self.modules:
                for part in module.modules():
                    stack.callback(setattr, part, "training", part.training)
                was_training = module.training
                with suppress(NotImplementedError):  # an exported program keeps the mode that it was exported in
                    module.eval()
                    stack.callback(module.train, was_training)  # which may do more, such as unmerge an adapter
                if self._moves:
                    stack.callback(module.to, self._home)
                    module.to(self.device)
            yield

    def __call__(self, images: Tensor, ids: Sequence[str], taken: Collection[str]) -> dict[str, Tensor]:
        """Return the outputs on the CPU, by field. `taken` holds the names that no output may have."""
        try:
            with torch.no_grad():
                result = self._function(images)
            outputs = dict(result) if isinstance(result, Mapping) else {"features": result}
            # A GPU reports a failure only when its result is fetched. The function may use its buffers again.
            outputs = {
                name: x.detach().to("cpu", copy=True) if isinstance(x, Tensor) else x for name, x in outputs.items()
            }
        except Exception as error:
            if is_out_of_memory(error):
                cause = f"ran out of memory on a batch of shape {tuple(images.shape)}"
                raise refusal(ids, cause, "Lower batch_size") from error
            is_gray = images.ndim == 4 and images.shape[1] == 1 and "channel" in str(error)
            remedy = "The images are gray, so make the pack with --channels 3" if is_gray else "Put that right"
            raise refusal(ids, f"raised {_explain(error)}", remedy) from error
        if not outputs:
            raise refusal(ids, "returned an empty dict", _RETURN_TENSORS)
        for name, output in outputs.items():
            if not (isinstance(name, str) and name.isidentifier()) or name in taken:
                raise refusal(ids, f"returned the key {name!r}", f"Use a plain name other than {some(taken, 20)}")
            _check_output(name, output, ids)
        return {name: output.resolve_conj().contiguous() for name, output in outputs.items()}


_RETURN_TENSORS = "Have it return a tensor with a row for each image, or a dict of such tensors"


def refusal(ids: Sequence[str], cause: str, remedy: str) -> DataError:
    """Return the error for samples on which the function failed."""
    message = f"{some(ids)}: the function {cause}. {remedy}, and run it again. Nothing was published."
    return DataError(message, [Skip(id, f"the function {cause}") for id in ids])


def _check_output(name: str, output: object, ids: Sequence[str]) -> None:
    if not isinstance(output, Tensor):
        raise refusal(ids, f"returned {type(output).__name__} as '{name}'", _RETURN_TENSORS)
    if output.shape[:1] != (len(ids),) or not output.numel():
        cause = f"returned '{name}' of shape {tuple(output.shape)} for {counted(len(ids), 'image')}"
        raise refusal(ids, cause, _RETURN_TENSORS)
    if dtype_name(output.dtype) not in (*ITEM_BYTES, BFLOAT16) or output.layout != torch.strided:
        raise refusal(ids, f"returned '{name}' as {output.dtype}, {output.layout}", "Make it a dense float tensor")
    if output.is_floating_point() or output.is_complex():
        is_finite = output.isfinite().reshape(len(ids), -1).all(1).tolist()
        if bad := [id for id, finite in zip(ids, is_finite, strict=True) if not finite]:
            remedy = "Use bfloat16 or float32" if output.dtype == torch.float16 else "Check the model and those images"
            raise refusal(bad, f"gave NaN or infinity in '{name}'", remedy)


def _explain(error: Exception) -> str:
    """Return an exception's type, text and place, since the command line shows no traceback."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<frozen") else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {str(error).strip().rstrip('.')}{place}"


def _modules_used_by(function: Callable[..., Any]) -> list[nn.Module]:
    """Return the modules that a function names, such as the model in `lambda x: model(x).mean(1)`."""
    if isinstance(function, partial):
        used = [function.func, *function.args, *function.keywords.values(), *_modules_used_by(function.func)]
    elif inspect.isfunction(function := inspect.unwrap(function)):
        used = list(function.__defaults__ or ())
        with suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(function)
            used += [*variables.nonlocals.values(), *variables.globals.values()]
    else:
        used = list(getattr(getattr(function, "__self__", function), "__dict__", {}).values())
    owners = (each.__self__ if inspect.ismethod(each) else each for each in used)
    return list(dict.fromkeys(owner for owner in owners if isinstance(owner, nn.Module)))
