"""The two levels at which torch is intercepted: the functions that Python calls, and the kernels that they run."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.gpu.pretend.machine import aten, first_gpu, gpu_of, put_on, tensors_in

# The host needs their result, or its size, before it can go on.
_SYNCING = {
    *(aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.allclose),
    *(aten.nonzero, aten.masked_select, aten._unique2, aten.unique_consecutive, aten.bincount),
    *(aten._linalg_check_errors, aten._linalg_svd, aten._linalg_eigh),
}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Functions(TorchFunctionMode):
    """Makes `.device`, `.to`, `.cpu`, `.cuda` and `device=` follow the marks."""

    def __init__(self, machine):
        super().__init__()
        self._machine = machine

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function.__name__ == "__get__":
            return self._attribute(function, *args)
        if function.__name__ in ("__set__", "_parse_to", "device"):
            return function(*args, **kwargs)
        if function in (Tensor.to, Tensor.cuda, Tensor.cpu):
            return self._move(function, *args, **kwargs)
        return self._call(function, args, kwargs)

    def _attribute(self, getter, tensor, *rest):
        name = getattr(getter.__self__, "__name__", None)
        if name in ("device", "is_cuda", "is_cpu") and (index := gpu_of(tensor)) is not None:
            return {"device": torch.device("cuda", index), "is_cuda": True, "is_cpu": False}[name]
        return getter(tensor, *rest)

    def _move(self, function, source, *args, copy=False, **kwargs):
        dtype, layout, non_blocking = None, None, kwargs.get("non_blocking", False)
        if function is not Tensor.to:
            index = None if function is Tensor.cpu else self._machine.current
        elif args and isinstance(args[0], Tensor):
            index, dtype = gpu_of(args[0]), args[0].dtype
        else:
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
            index = gpu_of(source) if device is None else self._machine.index_of(device)
        if moves := index != gpu_of(source):
            self._machine.transfer(source, index, non_blocking)
        result = source.to(dtype or source.dtype, copy=copy or moves, memory_format=layout or torch.preserve_format)
        return put_on(result, index)

    def _call(self, function, args, kwargs):
        index = first_gpu(tensors_in(args, kwargs))
        if index is not None and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert cuda device type tensor to numpy")
        if index is not None and function is Tensor.tolist:
            self._machine.sync("tolist")
        if names_a_device := kwargs.get("device") is not None:
            index = self._machine.index_of(kwargs["device"])
            kwargs["device"] = kwargs["device"] if index is None else "cpu"
        self._machine.callers.append(index)
        try:
            result = function(*args, **kwargs)
        finally:
            self._machine.callers.pop()
        if index is not None and function in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            data = args[function is Tensor.new_tensor]
            if not isinstance(data, Tensor) or gpu_of(data) is None:
                self._machine.sync("a copy to the device")
                return put_on(result.clone(), index)
        is_new = isinstance(result, Tensor) and (names_a_device or function is Tensor.__deepcopy__)
        return put_on(result, index) if is_new else result


class Kernels(TorchDispatchMode):
    """Passes the marks on, refuses mixed devices, notices waits, and hands kernels to a graph that is recording."""

    def __init__(self, machine):
        super().__init__()
        self._machine = machine

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        machine, kwargs = self._machine, kwargs or {}
        if inputs := tensors_in(args, kwargs):
            index = first_gpu(inputs)
        else:
            # A new tensor goes where its caller's are. C++ that no function called, such as DDP's, is on the GPU.
            index = machine.callers[-1] if machine.callers else machine.current
        if index is None or kernel.namespace != "aten":
            return kernel(*args, **kwargs)
        self._check(kernel.overloadpacket, args, inputs, index)
        result = machine.run(kernel, args, kwargs)
        if kernel.overloadpacket is not aten.copy_:
            for each in tensors_in(result):
                put_on(each, index)
        if machine.graph is not None:
            machine.graph.note(kernel, args, kwargs, result)
        return result

    def _check(self, operation, args, inputs, index):
        if operation in _SYNCING:
            self._machine.sync(operation.__name__)
        if operation is aten.copy_:
            target, source, *non_blocking = args
            if gpu_of(target) != gpu_of(source) and not _is_host_scalar(source):
                self._machine.transfer(source, gpu_of(target), any(non_blocking))
            return
        if operation in _INDEXING and gpu_of(args[0]) is not None:
            if any(each.dtype == torch.bool or gpu_of(each) is None for each in tensors_in(args[1])):
                self._machine.sync("a mask or an index from the host")
            if any(map(_is_host_scalar, tensors_in(args[2:]))):
                self._machine.sync("a copy to the device")
            inputs = [args[0], *tensors_in(args[2:])]
        if any(gpu_of(each) != index and not _is_host_scalar(each) for each in inputs):
            places = [gpu_of(each) for each in inputs]
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got GPUs {places}")


def _is_host_scalar(tensor):
    """torch takes one wherever it takes a number."""
    return tensor.dim() == 0 and gpu_of(tensor) is None
