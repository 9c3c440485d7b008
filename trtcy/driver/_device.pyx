"""The CUDA driver's function table, a `Device` for each GPU in use, and its memory pool."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cuda cimport CUcontext, Current, Driver, kDriverApiVersion, query, synchronize_device
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr

from trtcy.abi._process cimport process

import re

from trtcy.errors import ArgumentError, CudaError

cdef Driver* _driver = NULL  # never freed, like the devices: deleters may run at any time
cdef int _count = 0
cdef dict _devices = {}
cdef bint _no_gpu = False
cdef object calls = None  # trtcy.driver.calls, whose import loads cuda-python


@cython.final
cdef class Device:
    """A GPU's primary context."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.gpu = calls.describe(ordinal)
        cdef uintptr_t context = calls.retain_primary_context(ordinal)
        self.native = new NativeDevice()
        self.native.driver = _driver
        self.native.context = <CUcontext>context

    cdef int synchronize(self) except -1:
        self.waits += 1
        try:
            with nogil:
                synchronize_device(self.native)
        finally:
            self.waits -= 1
        return 0

    cdef int order_fully(self, void* graph) except -1:
        cdef unique_ptr[Current] current
        current.reset(new Current(self.native))
        calls.order_fully(<uintptr_t>graph)
        return 0

    cdef CUfunction copy_kernel(self) except? NULL:
        return <CUfunction><uintptr_t>calls.copy_kernel(<uintptr_t>self.native.context)

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"


cpdef Device get_device(object name):
    """The device for `"cuda"`, which is the thread's current GPU, or for `"cuda:N"`."""
    if _count == 1 and _devices and process().alive() and name == "cuda":
        return _devices[0]
    found = re.fullmatch(r"cuda(?::([0-9]+))?", str(name))
    if found is None:
        raise ArgumentError(f'a GPU is named "cuda" or "cuda:N", not {name!r}')
    process().require_unforked()
    if _driver == NULL:
        _start()
    ordinal = calls.current_ordinal() if found[1] is None else int(found[1])
    if ordinal >= _count:
        raise CudaError(f"there is no cuda:{ordinal}: this process sees {_count} GPU(s)")
    return _devices.get(ordinal) or _devices.setdefault(ordinal, Device(ordinal))


cdef Device device_at(int ordinal):
    return _devices.get(ordinal) or get_device(f"cuda:{ordinal}")


cdef Device pinning_device(bint start):
    """A GPU through which to pin memory, which all can then reach; `None` if none is usable.

    CUDA is started for it only with `start`.
    """
    global _no_gpu
    if not process().alive():
        return None
    for device in _devices.values():
        return device
    if start and not _no_gpu:
        try:
            return get_device("cuda")
        except CudaError:
            _no_gpu = _driver == NULL
            if not _no_gpu:
                raise
    return None


cdef int _start() except -1:
    global calls, _count, _driver
    cdef Driver driver
    import trtcy.driver.calls
    calls = trtcy.driver.calls
    _count = calls.start(kDriverApiVersion)
    process().on_cuda_start()
    driver.process = process()
    driver.bind(_find)
    if _driver == NULL:
        _driver = new Driver()
        _driver[0] = driver
    return 0


cdef void* _find(const char* name) except NULL with gil:
    return <void*><uintptr_t>calls.function_address(name, kDriverApiVersion)


cdef size_t IDLE_BYTES = 256 << 20
cdef size_t SPARE_STREAMS = 4

cdef dict _pools = {}  # by device; they last as long as the process


@cython.final
cdef class DevicePool:
    """A GPU's stream-ordered memory pool, and the streams on which its memory is freed."""

    def __cinit__(self, Device device not None):
        from trtcy.driver.calls import create_pool
        self.device = device
        self.handle = <CUmemoryPool><uintptr_t>create_pool(device.ordinal, IDLE_BYTES)
        self.release = OwnedStream.create(device.native)
        while self.spares.size() < SPARE_STREAMS:
            self.spares.push_back(OwnedStream.create(device.native))

    cdef Memory allocate(self, size_t size, CUstream stream) except *:
        """Memory for later work on `stream`. Put its last use on `release` before dropping it."""
        with nogil:
            if self.handle == NULL:
                return Memory.on_device(self.device.native, size)
            return Memory.pooled(self.device.native, self.handle, size, stream, self.release.get())

    cdef CUstream spare_stream(self) except NULL:
        """An idle stream if there is one, so that a copy does not queue behind unrelated work."""
        for _ in range(SPARE_STREAMS):
            if query(self.device.native, self.spares[self.turn].get()):
                break
            self.turn = (self.turn + 1) % SPARE_STREAMS
        return self.spares[self.turn].get()


cdef DevicePool pool_of(Device device):
    return _pools.get(device) or _pools.setdefault(device, DevicePool(device))


cdef extern from "<unistd.h>" nogil:
    int getpid()
    long syscall(long number)

cdef extern from "<sys/syscall.h>":
    const long SYS_gettid


cdef int await_event(OwnedEvent event) except -1:
    """Wait without the GIL. A signal's exception may come first, with the work still queued."""
    cdef bint ended = False, naps = False
    if syscall(SYS_gettid) != getpid():  # only the main thread handles signals
        with nogil:
            event.synchronize()
        return 0
    while True:
        with nogil:
            ended = event.await_briefly(naps)
        if ended:
            return 0
        naps = True
        PyErr_CheckSignals()
