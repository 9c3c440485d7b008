# cython: language_level=3
"""The timed part of `benchmarks.floors`: the driver's calls, with no Python between them."""

from libc.stdint cimport uint64_t, uintptr_t
from libcpp.vector cimport vector

from cuda.bindings import driver

from benchmarks.common import cuda

# The signatures and the structure below are those of this CUDA version.
cdef enum:
    API_VERSION = 12000
    LEGACY_DEFAULT_STREAM = 1

# What the kernel of copy.ptx expects.
cdef enum:
    ROWS = 16
    THREADS = 256
    BYTES_PER_THREAD = 16

cdef struct Row:
    uintptr_t target
    uintptr_t source
    uint64_t size

cdef struct KernelNodeParams:
    uintptr_t function
    unsigned grid[3]
    unsigned block[3]
    unsigned shared_bytes
    void** parameters
    void** extra
    void* kernel
    void* context

ctypedef int (*GraphLaunch)(uintptr_t, uintptr_t) noexcept
ctypedef int (*SetParams)(uintptr_t, uintptr_t, const KernelNodeParams*) noexcept
ctypedef int (*GetCaptureInfo)(uintptr_t, int*, uint64_t*, void**, uintptr_t**, size_t*) noexcept
ctypedef int (*LaunchKernel)(
    uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
    uintptr_t, void**, void**
) noexcept


cdef uintptr_t find(bytes name) except 0:
    address = int(cuda(driver.cuGetProcAddress, name, <int>API_VERSION, <int>LEGACY_DEFAULT_STREAM))
    if not address:
        raise RuntimeError(f"the driver has no {name.decode()}")
    return address


cdef GraphLaunch cuGraphLaunch = <GraphLaunch>find(b"cuGraphLaunch")
cdef SetParams cuGraphExecKernelNodeSetParams = <SetParams>find(b"cuGraphExecKernelNodeSetParams")
cdef GetCaptureInfo cuStreamGetCaptureInfo = <GetCaptureInfo>find(b"cuStreamGetCaptureInfo")
cdef LaunchKernel cuLaunchKernel = <LaunchKernel>find(b"cuLaunchKernel")


cdef int check(int status, str name) except -1:
    if status:
        raise RuntimeError(f"{name} failed with status {status}")
    return 0


cdef class Copy:
    """A copy kernel in a graph. It copies `size` bytes between addresses that are aligned to 16."""

    cdef Row rows[ROWS]
    cdef void* argument
    cdef KernelNodeParams parameters
    cdef uintptr_t node

    def __init__(self, uintptr_t kernel, uintptr_t target, uintptr_t source, size_t size):
        cdef size_t bytes_per_block = THREADS * BYTES_PER_THREAD
        self.rows[0] = Row(target, source, size)
        self.argument = self.rows
        self.parameters.function = kernel
        self.parameters.grid = [(size + bytes_per_block - 1) // bytes_per_block, 1, 1]
        self.parameters.block = [THREADS, 1, 1]
        self.parameters.parameters = &self.argument

    def capture(self, uintptr_t stream):
        """Add it to the graph that the stream is capturing."""
        cdef int status
        cdef uintptr_t* newest = NULL
        cdef size_t count = 0
        status = cuLaunchKernel(
            self.parameters.function, self.parameters.grid[0], 1, 1, THREADS, 1, 1, 0,
            stream, &self.argument, NULL
        )
        check(status, "cuLaunchKernel")
        check(
            cuStreamGetCaptureInfo(stream, &status, NULL, NULL, &newest, &count),
            "cuStreamGetCaptureInfo",
        )
        if count != 1:
            raise RuntimeError(f"the capture ends with {count} nodes, and not with the copy alone")
        self.node = newest[0]

    cdef int update(self, uintptr_t executable) except -1:
        cdef int status = cuGraphExecKernelNodeSetParams(executable, self.node, &self.parameters)
        return check(status, "cuGraphExecKernelNodeSetParams")


cdef class Launch:
    """Launches a graph whatever it is given, and returns `result`. It keeps `owner` alive."""

    cdef uintptr_t executable, stream
    cdef object result, owner

    def __init__(self, uintptr_t executable, uintptr_t stream, result, owner):
        self.executable, self.stream, self.result, self.owner = executable, stream, result, owner

    def __call__(self, _given):
        check(cuGraphLaunch(self.executable, self.stream), "cuGraphLaunch")
        return self.result


cdef class LaunchWithCopies:
    """Whatever it is given, the nth call aims `before` at the nth input and `after` at the nth
    output, launches their graph, and returns that output. It keeps `owner` alive."""

    cdef uintptr_t executable, stream
    cdef Copy before, after
    cdef vector[uintptr_t] sources, targets
    cdef list outputs
    cdef object owner
    cdef size_t calls

    def __init__(
        self, uintptr_t executable, uintptr_t stream, Copy before not None, Copy after not None,
        inputs, outputs, owner
    ):
        self.executable, self.stream = executable, stream
        self.before, self.after = before, after
        self.outputs, self.owner = list(outputs), (inputs, owner)
        for x, y in zip(inputs, self.outputs, strict=True):
            self.sources.push_back(x.data_ptr())
            self.targets.push_back(y.data_ptr())

    def __call__(self, _given):
        result = self.outputs[self.calls]  # which checks the index
        self.before.rows[0].source = self.sources[self.calls]
        self.after.rows[0].target = self.targets[self.calls]
        self.calls += 1
        self.before.update(self.executable)
        self.after.update(self.executable)
        check(cuGraphLaunch(self.executable, self.stream), "cuGraphLaunch")
        return result
