"""The little of torch that trtcy and its tests use, on the stand-in driver.

Like torch's, the allocator is stream-ordered: a dropped tensor's memory goes at once to the next
tensor of that size on its stream.
"""

import collections
import contextlib
import ctypes
import threading
import types
from ctypes import byref, c_int, c_int32, c_int64, c_long, c_size_t, c_void_p

import ml_dtypes
import numpy
from cuda.bindings import driver as cu

_driver = ctypes.CDLL("libcuda.so.1")
_thread = threading.local()
_free = collections.defaultdict(list)  # by device, stream and size
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}

float16, float32, float64, int8, int16, int32, int64, uint8 = map(
    numpy.dtype, ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1")
)
bfloat16, float8_e4m3fn = numpy.dtype(ml_dtypes.bfloat16), numpy.dtype(ml_dtypes.float8_e4m3fn)
globals()["bool"] = numpy.dtype("?")
contiguous_format = None


def device(name):
    kind, _, index = str(name).partition(":")
    return _Device(kind, int(index or 0) if kind == "cuda" else None)


class _Device(collections.namedtuple("_Device", "type index")):
    def __str__(self):
        return self.type if self.index is None else f"cuda:{self.index}"


@contextlib.contextmanager
def _on(index):
    cu.cuCtxPushCurrent(cu.CUcontext(index + 1))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def _check(status):
    if status:
        raise RuntimeError(f"CUDA error {int(status)}")


class Stream:
    def __init__(self, device="cuda", handle=None, stream_id=1):
        self.index = globals()["device"](device).index
        if handle is None:
            with _on(self.index):
                handle = int(cu.cuStreamCreate(1)[1])
        self.cuda_stream, self.stream_id = handle, stream_id

    def synchronize(self):
        with _on(self.index):
            _check(cu.cuStreamSynchronize(self.cuda_stream)[0])

    def query(self):
        with _on(self.index):
            return not cu.cuStreamQuery(self.cuda_stream)[0]

    def wait_stream(self, other):
        with _on(self.index):
            event = cu.cuEventCreate(0)[1]
            cu.cuEventRecord(event, other.cuda_stream)
            cu.cuStreamWaitEvent(self.cuda_stream, event, 0)
            cu.cuEventDestroy(event)


def _current_stream(index=0):
    stream = getattr(_thread, "stream", None)
    return stream if stream and stream.index == index else Stream(f"cuda:{index}", 0, 0)


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(_thread, name, None)
    setattr(_thread, name, value)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def _synchronize():
    with _on(0):
        _check(_driver.standin_synchronize())


def _sleep(cycles):
    with _on(0):
        stream = c_void_p(_current_stream().cuda_stream)
        _check(_driver.standin_stall(stream, ctypes.c_double(cycles / 2e9)))


class CUDAGraph:
    """Unlike torch's, it has no memory pool: the caller keeps what it captured alive."""

    handle = None

    def replay(self):
        with _on(0):
            _check(cu.cuGraphLaunch(self.handle, _current_stream().cuda_stream)[0])

    def reset(self):
        if self.handle is not None:
            cu.cuGraphExecDestroy(self.handle)
        self.handle = None

    __del__ = reset


@contextlib.contextmanager
def _capture(graph, stream=None):
    _synchronize()
    with _on(0), _setting("stream", stream := stream or Stream()):
        _check(cu.cuStreamBeginCapture(stream.cuda_stream, cu.CUstreamCaptureMode(0))[0])
        try:
            yield
        finally:
            status, captured = cu.cuStreamEndCapture(stream.cuda_stream)
        _check(status)
        graph.handle = cu.cuGraphInstantiate(captured, 0)[1]
        cu.cuGraphDestroy(captured)


compiler = types.SimpleNamespace(is_dynamo_compiling=lambda: False)
cuda = types.SimpleNamespace(
    CUDAGraph=CUDAGraph,
    graph=_capture,
    Stream=Stream,
    ExternalStream=lambda handle: Stream("cuda", handle, handle),
    current_stream=_current_stream,
    stream=lambda stream: _setting("stream", stream),
    synchronize=_synchronize,
    device_count=lambda: 2,
    is_initialized=lambda: True,
    empty_cache=lambda: None,
    _sleep=_sleep,
)
_C = types.SimpleNamespace(
    _cuda_getDevice=lambda: 0,
    _dynamo=types.SimpleNamespace(
        guards=types.SimpleNamespace(
            _empty_strided_cuda=lambda shape, strides, dtype: empty(shape, dtype, "cuda:0")
        )
    ),
)
autograd = types.SimpleNamespace(
    graph=types.SimpleNamespace(
        increment_version=lambda tensor: setattr(tensor, "_version", tensor._version + 1)
    )
)


def no_grad():
    return _setting("no_grad", True)


def is_grad_enabled():
    return not getattr(_thread, "no_grad", None)


class _Block:
    def __init__(self, where, size):
        stream = _current_stream(where.index).cuda_stream if where.type == "cuda" else None
        self.size, self.readers = max(size, 1), []
        self.pool = _free[where, stream, self.size]
        try:
            self.address = self.pool.pop()
        except IndexError:
            address = c_void_p()
            _check(_driver.standin_alloc(byref(address), c_size_t(self.size)))
            self.address = address.value
        self.__array_interface__ = {
            "data": (self.address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self):
        if not self.readers:
            self.pool.append(self.address)


def empty(shape, dtype=float32, device="cpu", pin_memory=False):
    where = globals()["device"](device)
    if where.type == "cpu" and not pin_memory:
        return from_numpy(numpy.empty(shape, dtype))
    block = _Block(where, int(numpy.prod(shape)) * dtype.itemsize)
    return Tensor(numpy.asarray(block).view(dtype).reshape(shape), where, block)


def ones(*shape, dtype=float32, device="cpu"):
    return from_numpy(numpy.ones(shape, dtype)).to(device)


def cat(tensors):
    first, start = tensors[0], 0
    rows = sum(each.shape[0] for each in tensors)
    joined = empty((rows, *first.shape[1:]), first.dtype, first.device)
    for each in tensors:
        joined[start : (start := start + each.shape[0])].copy_(each)
    return joined


def from_numpy(array):
    return Tensor(array, device("cpu"), None)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_int64),
    )


@ctypes.PYFUNCTYPE(c_int, ctypes.py_object, ctypes.POINTER(_DLTensor))
def _describe(tensor, out):
    array, rank = tensor._array, tensor._array.ndim
    _thread.sizes = sizes = (c_int64 * (2 * rank + 1))(*array.shape, *tensor.stride())
    out[0] = _DLTensor(
        tensor.data_ptr(),
        (1, 0) if tensor.device.type == "cpu" else (2, tensor.device.index),
        rank,
        (10 if array.dtype == float8_e4m3fn else _CODES[array.dtype.kind])
        | 8 * array.itemsize << 8
        | 1 << 16,
        ctypes.addressof(sizes),
        ctypes.addressof(sizes) + 8 * rank,
    )
    return 0


@ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, ctypes.POINTER(c_void_p))
def _work_stream(kind, index, out):
    out[0] = _current_stream(index).cuda_stream
    return 0


_functions = (ctypes.cast(function, c_void_p).value for function in (_describe, _work_stream))
_table = (c_void_p * 7)(1, 0, 0, 0, 0, *_functions)
_name = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def _offsets(array):
    grid = numpy.indices(array.shape).reshape(array.ndim, array.size)
    return numpy.ascontiguousarray(numpy.array(array.strides, "i8") @ grid, "i8")


class _TensorType(type):
    """torch's tensors have a metaclass too."""


class Tensor(metaclass=_TensorType):
    __dlpack_c_exchange_api__ = _new_capsule(_table, _name, None)
    requires_grad = False
    _version = 0

    def __init__(self, array, device, block):
        self._array, self.device, self._block = array, device, block

    shape = property(lambda self: self._array.shape)
    nbytes = property(lambda self: self._array.nbytes)
    dtype = property(lambda self: self._array.dtype)

    def _alias(self, array):
        return Tensor(array, self.device, self._block)

    def __getitem__(self, index):
        return self._alias(self._array[index])

    def permute(self, *axes):
        return self._alias(self._array.transpose(*axes))

    def reshape(self, *shape):
        return self._alias(self._array.reshape(*shape))

    def expand(self, *shape):
        return self._alias(numpy.broadcast_to(self._array, shape))

    def storage_offset(self):
        return 0

    def as_strided(self, shape, strides, offset):
        size, flat = self._array.itemsize, self._array.reshape(-1).view("u1")
        steps = [stride * size for stride in strides]
        return self._alias(numpy.ndarray(shape, self.dtype, flat, offset * size, steps))

    def zero_(self):
        zero = empty((), self.dtype, self.device)
        zero.copy_(from_numpy(numpy.zeros((), self.dtype)))
        return self.copy_(zero.expand(*self.shape))

    def view(self, dtype):
        return self._alias(self._array.view(dtype))

    def detach(self):
        return self._alias(self._array)

    resolve_neg = detach

    def as_subclass(self, subclass):
        return subclass(self._array, self.device, self._block)

    def requires_grad_(self):
        self.requires_grad = True
        return self

    def is_pinned(self):
        return self.device.type == "cpu" and self._block is not None

    def is_neg(self):
        return False

    def data_ptr(self):
        return self._array.ctypes.data if self._array.size else 0

    def stride(self):
        return tuple(stride // self._array.itemsize for stride in self._array.strides)

    def numpy(self):
        assert self.device.type == "cpu"
        return self._array

    def tolist(self):
        return self.cpu().numpy().tolist()

    def record_stream(self, stream):
        self._block.readers.append(stream)

    def resize_(self, *shape):
        if numpy.prod(shape) <= self._array.size:
            self._array = self._array.ravel()[: numpy.prod(shape)].reshape(shape)
        else:
            self.__dict__.update(empty(shape, self.dtype, self.device).__dict__)

    def copy_(self, source):
        self._version += 1
        to, of = self._array, source._array
        on_gpu = [each.device.index for each in (self, source) if each.device.type == "cuda"]
        if not on_gpu:
            to[...] = of
            return self
        stream = _current_stream(on_gpu[0])
        to_at, of_at = _offsets(to), _offsets(of)
        pointers = (c_void_p(each.ctypes.data) for each in (to, to_at, of, of_at))
        with _on(stream.index):
            handle, sizes = c_void_p(stream.cuda_stream), (c_long(to.size), c_long(to.itemsize))
            _check(_driver.standin_scatter(handle, *pointers, *sizes))
        if len(on_gpu) == 1:
            stream.synchronize()
        return self

    def to(self, device):
        return empty(self.shape, self.dtype, device).copy_(self)

    def new_empty(self, *sizes):
        return empty(() if sizes == ((),) else sizes, self.dtype, self.device)

    def clone(self, memory_format=None):
        return self.to(self.device)

    def cpu(self):
        return self.to("cpu")

    def pin_memory(self):
        return empty(self.shape, self.dtype, pin_memory=True).copy_(self)
