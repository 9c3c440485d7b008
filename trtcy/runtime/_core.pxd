from cuda cimport Memory
from NvInferRuntime cimport ICudaEngine, IExecutionContext

from trtcy.abi._library cimport Library
from trtcy.driver._device cimport Device
from trtcy.runtime._gate cimport Gate
from trtcy.runtime._kernels cimport Kernels
from trtcy.runtime._turn cimport Turn


cdef class Core:
    cdef ICudaEngine engine
    cdef readonly Kernels kernels
    cdef bint specializes  # compiles kernels for each new shape, in the background
    cdef public bint races  # as `hopper` describes
    cdef Turn turn  # held around every enqueue and capture
    cdef readonly Gate gate  # entered around every enqueue and launch
    cdef Memory placeholder  # the address of every empty tensor, as TensorRT refuses null
    cdef readonly Library library
    cdef readonly Device device
    cdef readonly tuple tensors  # TensorInfo, in the engine's order, like the next three
    cdef tuple names  # as bytes
    cdef tuple is_input
    cdef tuple aliased  # whether it is an output that shares an input's memory
    cdef dict positions
    cdef tuple scratch_sizes  # by profile
    cdef readonly str verbosity
    cdef readonly object note  # its name, taken apart
    cdef readonly bint refittable
    cdef readonly object refit_lock
    cdef object commit_lock  # keeps a refit's last step apart from the making of contexts
    cdef public object weights  # as the latest refit left them

    cdef object describe(self, const char* name, bint is_input, int profiles)
    cdef str report(self)
    cdef bint is_stripped(self) except -1
    cdef Py_ssize_t position(self, object name) except -1
    cdef int check_profile(self, object profile) except -1
    cdef IExecutionContext create_context(self, str strategy, bint generic) except *
    cdef tuple output_shape(self, const IExecutionContext& context, Py_ssize_t position)
    cdef object io_info(self, Py_ssize_t position, int profile, tuple strides)
