"""Puts torch's CPU operations in the place of its CUDA kernels.

A stand-in GPU's memory is the host's, so a CPU tensor can lie over a CUDA tensor. Each operation runs on such
tensors, and tells the stand-in what it read and wrote on the current stream.
"""

import ctypes
import warnings
from array import array
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# These launch no kernel, so torch's own code for CUDA runs.
KEPT = {
    *("empty", "empty_strided", "resize_", "set_", "record_stream", "is_set_to", "is_pinned", "_pin_memory"),
    *("view", "as_strided", "unfold", "_reshape_alias", "view_as_real", "view_as_complex", "_local_scalar_dense"),
}
# These have no CUDA kernel under their own name, but choose one of cuDNN's.
ALSO_REPLACED = {"convolution", "convolution_backward"}
# On a real GPU, the host waits for the result of these.
WAITING = {
    *("nonzero", "masked_select", "equal", "bincount", "repeat_interleave"),
    *("_unique2", "unique_dim", "unique_consecutive"),
}
# These take indices from the host too.
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index"}
# Only these take a Python number for a tensor. For the others, the overload for numbers must be found.
TAKE_NUMBERS = {"add", "sub", "mul", "div", "floor_divide"}

_replacements = torch.library.Library("aten", "IMPL")  # they last as long as this object
_library = None


def replace(library):
    global _library
    _library = library
    address, number = ctypes.c_void_p, ctypes.c_int
    library.standin_torch_operation.argtypes = ctypes.c_char_p, number, address, address, number

    copy_between_devices = torch.library.get_kernel("aten::copy_", "CUDA")
    with warnings.catch_warnings(action="ignore"):  # that kernels are overridden
        for full_name in torch._C._dispatch_get_all_op_names():
            namespace, _, overload_name = full_name.partition("::")
            name, _, overload = overload_name.partition(".")
            has_kernel = name in ALSO_REPLACED or torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CUDA")
            if namespace == "aten" and has_kernel and name not in KEPT:
                operation = getattr(getattr(torch.ops.aten, name), overload or "default")
                _replacements.impl(overload_name, partial(run, operation, name), "CUDA")
        _replacements.impl("copy_", partial(copy, copy_between_devices), "CUDA", with_keyset=True)
    torch.cuda._sleep = lambda cycles: enqueue("sleep", torch.cuda.current_device())
    torch.backends.cudnn.enabled = False


def run(operation, name, /, *args, **kwargs):
    tensors = tensors_in((args, kwargs))
    gpu = gpu_for(name, tensors, kwargs.get("device"))
    by_mask = name in INDEXING and any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if name in WAITING or by_mask or any(is_on_the_host(x) for x in tensors):
        torch.cuda.current_stream(gpu).synchronize()

    parameters = operation._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = tensors_in([values.get(parameter.name) for parameter in parameters if parameter.is_write])
    has_numbers = any(str(p.type) == "Tensor" and not isinstance(values.get(p.name), Tensor) for p in parameters)
    if has_numbers and name.strip("_") not in TAKE_NUMBERS:
        operation = operation.overloadpacket

    originals = {}  # by the id of the CPU tensor that lies over each

    def to_cpu(value):
        if isinstance(value, Tensor) and value.is_cuda:
            overlay = over(value)
            originals[id(overlay)] = value, overlay
            return overlay
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return None if isinstance(value, torch.Generator) else value

    def to_gpu(value):
        if not isinstance(value, Tensor):
            return value
        if id(value) in originals:
            tensor, _ = originals[id(value)]
            if tensor.shape == value.shape:
                return tensor
            tensor.resize_(value.shape)  # it was an empty `out`
        else:
            tensor = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=f"cuda:{gpu}")
        over(tensor).copy_(value)
        written.append(tensor)
        return tensor

    with torch._C._AutoDispatchBelowADInplaceOrView():
        result = tree_map(to_gpu, operation(*tree_map(to_cpu, args), **tree_map(to_cpu, kwargs)))
    enqueue(name, gpu, [x for x in tensors if not any(x is other for other in written)], written)
    return result


def copy(copy_between_devices, keys, target, source, non_blocking=False):
    """A copy within a GPU may need a kernel. Any other goes through the stand-in's runtime."""
    if target.device != source.device:
        return copy_between_devices.call_boxed(keys, target, source, non_blocking)
    with torch._C._AutoDispatchBelowADInplaceOrView():
        over(target).copy_(over(source))
    enqueue("copy_", target.device.index, [source], [target])
    return target


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def is_on_the_host(tensor):
    return not tensor.is_cuda and tensor.ndim > 0  # a single number goes with any device


def gpu_for(name, tensors, asked):
    """Return the index of the GPU on which an operation runs. Mixed devices are refused, as torch refuses them."""
    gpus = {x.device.index for x in tensors if x.is_cuda}
    if len(gpus) > 1 or (gpus and name not in INDEXING and any(is_on_the_host(x) for x in tensors)):
        devices = sorted({str(x.device) for x in tensors})
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {devices}")
    index = gpus.pop() if gpus else asked and asked.index
    return torch.cuda.current_device() if index is None else index


def over(tensor):
    """Return a CPU tensor with the same memory."""
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device("cpu"), memory.nbytes())
    overlay = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return overlay.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def enqueue(name, gpu, read=(), written=()):
    uses = array("q")  # of `Use`, in cuda/runtime.cpp
    for tensors, writes in ((read, False), (written, True)):
        for x in tensors:
            if x.is_cuda and x.numel():
                last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
                uses.extend((x.data_ptr(), (last + 1) * x.element_size(), writes))
    stream = torch._C._cuda_getCurrentRawStream(gpu)
    _library.standin_torch_operation(name.encode(), gpu, stream, uses.buffer_info()[0], len(uses) // 3)
