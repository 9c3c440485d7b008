from cuda cimport CUfunction, CUstream, NativeDevice, Timeline
from libc.stdint cimport int32_t
from libcpp cimport bool
from NvInferRuntime cimport IExecutionContext
from trtcy_abi cimport translate


cdef extern from "trtcy/execution.hpp" namespace "trtcy" nogil:
    void enqueue(const IExecutionContext&, const Timeline&, CUstream) except +translate
    void enqueue(
        const IExecutionContext&, const Timeline&, CUstream, bool detour
    ) except +translate
    void select_profile(
        const IExecutionContext&, int32_t, const Timeline&, CUstream
    ) except +translate

    const size_t kMaxCopies "trtcy::Copies::kCapacity"

    cdef cppclass Copies:
        void clear()
        void add(void* to, const void* source, size_t size) except +translate

    cdef cppclass Graph:
        bool capture(
            const NativeDevice*,
            const IExecutionContext&,
            const Timeline&,
            CUfunction copy_kernel,
            const Copies& before,
            const Copies& after,
        ) except +translate
        void* handle()
        bool add_to_capture(CUstream) except +translate
        size_t instantiate() except +translate
        void set_copies(const Copies& before, const Copies& after) except +translate
        void launch(CUstream) except +translate
