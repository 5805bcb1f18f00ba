"""A device that is not the CPU, for machines with no GPU. Its values lie on the CPU all the same.

As CUDA does, it refuses to mix its tensors with the CPU's. It also counts the operations that would make a
program wait for a GPU. It changes torch for good, so it runs in a process of its own.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_flatten, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
torch.__future__.set_swap_module_params_on_conversion(True)
DEVICE, aten = torch.device("standin", 0), torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_SIZED_BY_VALUES = (aten.nonzero, aten.masked_select, aten._local_scalar_dense, aten.equal, aten._unique2)
waits = []


class Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.held = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Held({self.held})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


def _dispatch(op, args, kwargs):
    tensors = [each for each in tree_flatten((args, kwargs))[0] if isinstance(each, torch.Tensor)]
    is_held, target = any(isinstance(each, Held) for each in tensors), kwargs.get("device")
    if not is_held and (target is None or target.type != DEVICE.type):
        return op(*args, **kwargs)
    kind, checked = op.overloadpacket, tensors
    if kind in _INDEXING and isinstance(args[0], Held):
        # Indices may lie on the CPU.
        checked = [args[0], *args[2:3]]
    # The lengths of CTC's texts are read on the CPU in any case.
    may_mix = kind in (aten.copy_, aten._ctc_loss, aten._ctc_loss_backward)
    if is_held and not may_mix and any(not isinstance(each, Held) and each.ndim for each in checked):
        raise RuntimeError(f"{op} mixes the CPU with the device.")
    leaves = (target is not None and target.type == "cpu") or (
        kind is aten.copy_ and not isinstance(args[0], Held)
    )
    has_mask = kind in _INDEXING and any(
        isinstance(each, Held) and each.dtype == torch.bool for each in args[1]
    )
    if leaves or has_mask or kind in _SIZED_BY_VALUES:
        waits.append(op)
    plain_args, plain_kwargs = tree_map_only(Held, lambda each: each.held, (args, kwargs))
    result = op(*plain_args, **plain_kwargs | ({"device": torch.device("cpu")} if target else {}))
    if leaves:
        return result.clone() if kind is not aten.copy_ else result
    return return_and_correct_aliasing(op, args, kwargs, tree_map_only(torch.Tensor, Held, result))


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


class _FromPython(TorchFunctionMode):
    """Tensors that are made from Python's values get past the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            function, args = torch.tensor, args[1:]
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Held):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(each) if isinstance(each, list) else each for each in index)
            values = (
                each if torch.is_tensor(each) else torch.tensor(each, dtype=args[0].dtype)
                for each in args[2:]
            )
            args = (args[0], index, *values)
        return function(*args, **kwargs)


@contextmanager
def active():
    with _FromPython(), _Operations():
        yield
