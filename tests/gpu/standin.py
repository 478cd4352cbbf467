"""A strict stand-in for CuPy, in main memory.

It computes with NumPy and SciPy and refuses what CuPy refuses: implicit conversion to NumPy,
host arrays among the operands, and any name or keyword that the installed CuPy lacks. It is
stricter where CuPy would hide a fault: ``empty`` is full of rubbish, an index out of range raises
where CuPy wraps it, and an array cannot be sent to a process that has no GPU.
"""

import importlib
import inspect
import operator
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse.linalg

from tests.gpu import nccl_standin

HOST_MODULES = {"cupy": np, "cupyx.scipy.sparse": scipy.sparse}
REAL = {name: importlib.import_module(name) for name in HOST_MODULES}
cupy = REAL["cupy"]

TAKE_HOST_ARRAYS = {"array", "asarray", "asanyarray"}
LACKING_KEYWORDS = {
    **{name: {"initial", "where"} for name in ("max", "min", "sum", "prod", "any", "all")},
    "astype": {"casting"},
    "einsum": {"out"},
}

card = SimpleNamespace(capability="90", free_memory=16 << 30, stream=0)
traffic = Counter()  # bytes "up" and "down", "waits" for the device and "operations" queued


class DeviceArray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host=None, *, shape=None, dtype=None, memptr=None, strides=None):
        if memptr is not None:  # as Dask views an array's bytes
            host = np.ndarray(shape, dtype, memptr.owner.ravel(order="K"), strides=strides)
        self._host = np.asarray(host)
        if self._host.dtype.kind not in "biufc":
            raise TypeError(f"CuPy has no arrays of {self._host.dtype}")

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a device array to NumPy; use to_host")

    def __reduce__(self):
        return _arrive, (self.get(),)

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "version": 3}

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        function = getattr(modules["cupy"], ufunc.__name__)
        return (function if method == "__call__" else getattr(function, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = modules["cupy"]
        for part in function.__module__.split(".")[1:]:
            module = getattr(module, part)
        return getattr(module, function.__name__)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real, host = getattr(cupy.ndarray, name), getattr(self._host, name)
        if name in ("item", "tolist"):
            self.get()
            return host
        if callable(host):
            return Function(host, real, bound=True)
        return DeviceArray(host) if isinstance(host, np.ndarray) else host

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data, owner=self._host)

    def get(self):
        traffic.update(down=self._host.nbytes, waits=1)
        return self._host.copy(order="A")

    def __getitem__(self, key):
        return DeviceArray(self._host[_unwrap(key, host=True)])

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("a list cannot be assigned to a device array")
        traffic.update(operations=1)
        self._host[_unwrap(key, host=True)] = _unwrap(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __sizeof__(self):
        return self._host.nbytes

    def __repr__(self):
        return f"DeviceArray({self._host!r})"

    def __format__(self, spec):
        return format(self.get(), spec)


DeviceArray.__module__, DeviceArray.__qualname__ = "cupy", "ndarray"


def _arrive(host):
    if sys.modules["cupy"] is cupy:
        raise TypeError("a device array was sent to a process with no GPU; use to_host")
    return _wrap(host)


def _add_operators():
    def binary(name):
        def method(self, other):
            if isinstance(other, DeviceSparse):
                return NotImplemented
            if isinstance(other, list | tuple):
                raise TypeError("a list is not an operand on the device")
            result = Function(getattr(self._host, name))(other)
            return self if name[2] == "i" and result is not NotImplemented else result

        return method

    for name in "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
        for form in (f"__{name}__", f"__r{name}__", f"__i{name}__"):
            setattr(DeviceArray, form, binary(form))
    for name in ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"):
        setattr(DeviceArray, name, binary(name))
    for name in ("neg", "pos", "abs", "invert"):
        unary = Function(getattr(operator, name))
        setattr(DeviceArray, f"__{name}__", lambda self, unary=unary: unary(self))
    for kind in (bool, int, float):
        setattr(DeviceArray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self.get()))


class DeviceSparse:
    """A matrix of ``cupyx.scipy.sparse``."""

    def __init__(self, host):
        if host.dtype.char not in "?fdFD":
            raise ValueError(f"CuPy has no sparse matrices of {host.dtype}")
        self._host = host

    __reduce__ = DeviceArray.__reduce__
    __array__ = DeviceArray.__array__

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ("data", "indices", "indptr"):  # those belong to instances
            getattr(getattr(REAL["cupyx.scipy.sparse"], f"{self._host.format}_matrix"), name)
        host = getattr(self._host, name)
        return Function(host) if callable(host) else _wrap(host)

    def get(self):
        return self._host.copy()

    def __matmul__(self, other):
        product = self._host @ _unwrap(other)
        # cuSPARSE writes a dense product in Fortran order.
        return _wrap(np.asfortranarray(product) if isinstance(product, np.ndarray) else product)

    def __rmatmul__(self, other):
        return _wrap(_unwrap(other) @ self._host)


def _unwrap(value, host=False):
    if isinstance(value, DeviceArray | DeviceSparse):
        return value._host
    if isinstance(value, np.ndarray):
        if not host:
            raise TypeError("a NumPy array is among the operands of a device operation")
        traffic.update(up=value.nbytes)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_unwrap(v, host) for v in value)
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(value)
    if scipy.sparse.issparse(value):
        return DeviceSparse(value)
    if isinstance(value, list | tuple):  # CuPy returns plain tuples where NumPy names them
        return (list if isinstance(value, list) else tuple)(map(_wrap, value))
    return value


@cache
def _signature(real):
    try:
        return inspect.signature(real)
    except (TypeError, ValueError):  # compiled without one
        return None


def _refuse_as_cupy_does(name, host, args, kwargs):
    """What CuPy 14 refuses, though its signatures do not show it."""
    owner = getattr(host, "__self__", None)
    if set(kwargs) & LACKING_KEYWORDS.get(name, set()):
        raise TypeError(f"CuPy's {name} does not take {set(kwargs)}")
    if name in ("sort", "argsort") and kwargs.get("kind") not in (None, "stable"):
        raise ValueError("CuPy has only a stable sort")
    if name == "sort" and isinstance(owner, np.ndarray) and not owner.flags.c_contiguous:
        raise NotImplementedError("CuPy sorts only a C-contiguous array in place")
    if name == "reduce" and owner not in (np.add, np.multiply):
        raise NotImplementedError(f"CuPy's {owner} has no reduce")
    if name in ("partition", "searchsorted") and any(isinstance(a, np.generic) for a in args):
        raise TypeError(f"CuPy's {name} does not take a NumPy scalar")
    if name in ("zeros", "ones", "empty", "full") and isinstance(args[0], DeviceArray):
        raise TypeError("a shape cannot be on the device")


class Function:
    """A host function that takes device arrays, and only the arguments of its CuPy namesake."""

    def __init__(self, host, real=None, bound=False):
        self._host, self._real, self._bound = host, real, bound

    def __call__(self, *args, **kwargs):
        name = getattr(self._host, "__name__", "")
        if self._real is not None and (signature := _signature(self._real)):
            signature.bind(*[self] * self._bound, *args, **kwargs)
        if isinstance(self._host, np.ufunc):
            if set(kwargs) - {"out", "dtype", "casting"}:
                raise TypeError(f"CuPy's {name} does not take {set(kwargs)}")
            if any(isinstance(argument, list | tuple) for argument in args):
                raise TypeError("a list is not an operand on the device")
        _refuse_as_cupy_does(name, self._host, args, kwargs)
        traffic.update(operations=1)
        host = name in TAKE_HOST_ARRAYS
        source = args[0] if host and isinstance(args[0], np.ndarray) else None
        args = _unwrap(args, host)
        with np.errstate(all="ignore"):
            result = self._host(*args, **{key: _unwrap(value) for key, value in kwargs.items()})
        if source is not None and np.may_share_memory(result, source):
            result = result.copy(order="K")
        if name in ("empty", "empty_like"):
            result[...] = np.nan if result.dtype.kind == "f" else np.iinfo(np.int8).max
        return _wrap(result)

    def __getattr__(self, name):
        return Function(getattr(self._host, name), getattr(self._real, name))


class Namespace(ModuleType):
    """A host module, reduced to the names of its CuPy namesake."""

    def __init__(self, real, host):
        super().__init__(real.__name__)
        self._real, self._host = real, host

    def __getattr__(self, name):
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        real = getattr(self._real, name)
        if not isinstance(real, ModuleType) and not callable(real):
            return real
        host = getattr(self._host, name)
        if isinstance(host, ModuleType):
            return Namespace(real, host)
        return host if real is host else Function(host, real)


def _like(real, **members):
    """Return an object with these members, each of which ``real`` must have too."""
    for name in members:
        getattr(real, name)
    return SimpleNamespace(**members)


def _device(number=0):
    return _like(
        cupy.cuda.Device,
        id=number,
        compute_capability=card.capability,
        mem_info=(card.free_memory, card.free_memory),
        pci_bus_id="0000:01:00.0",
        synchronize=lambda: traffic.update(waits=1),
    )


_add_operators()
modules = {name: Namespace(REAL[name], host) for name, host in HOST_MODULES.items()}
# These two load CUDA's libraries when imported. Dask does without the first.
modules["cupyx.cusparse"] = None
modules["cupyx.scipy.sparse.linalg"] = SimpleNamespace(svds=Function(scipy.sparse.linalg.svds))
modules["cupy.cuda.nccl"] = nccl_standin
vars(modules["cupy"]).update(
    vars(
        _like(
            cupy,
            ndarray=DeviceArray,
            asnumpy=lambda a: a.get() if isinstance(a, DeviceArray) else np.asarray(a),
            get_default_memory_pool=lambda: _like(
                cupy.cuda.MemoryPool, free_bytes=lambda: 0, free_all_blocks=lambda: None
            ),
            cuda=_like(
                cupy.cuda,
                Device=_device,
                Stream=nccl_standin.Stream,
                get_current_stream=lambda device=-1: SimpleNamespace(
                    ptr=card.stream, record=lambda: "arithmetic"
                ),
                runtime=_like(
                    cupy.cuda.runtime,
                    getDevice=lambda: 0,
                    setDevice=lambda device: None,
                    getDeviceCount=lambda: 1,
                    getDeviceProperties=lambda device: {"name": b"Stand-in"},
                ),
            ),
        )
    )
)


@contextmanager
def installed():
    """Make ``import cupy`` give the stand-in."""
    sys.modules.update(modules)
    try:
        yield modules["cupy"]
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(REAL)
