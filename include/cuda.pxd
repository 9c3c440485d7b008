from libc.stdint cimport uint64_t
from libcpp cimport bool
from trtcy_abi cimport Process, translate


cdef extern from "trtcy/cuda.hpp" namespace "trtcy" nogil:
    ctypedef struct CUctx_st "::CUctx_st"
    ctypedef struct CUevent_st "::CUevent_st"
    ctypedef struct CUfunc_st "::CUfunc_st"
    ctypedef struct CUmemPoolHandle_st "::CUmemPoolHandle_st"
    ctypedef struct CUstream_st "::CUstream_st"
    ctypedef CUctx_st* CUcontext
    ctypedef CUevent_st* CUevent
    ctypedef CUfunc_st* CUfunction
    ctypedef CUmemPoolHandle_st* CUmemoryPool
    ctypedef CUstream_st* CUstream

    const int kDriverApiVersion

    cdef cppclass Driver:
        Process* process
        bint bind(void* (*find)(const char*) except NULL) except 0

    cdef cppclass NativeDevice "trtcy::Device":
        const Driver* driver
        CUcontext context

    cdef cppclass Current:
        Current(const NativeDevice*) except +translate

    cdef cppclass Relaxed:
        Relaxed(const NativeDevice*)

cdef extern from "trtcy/resources.hpp" namespace "trtcy" nogil:
    bool is_capturing(const NativeDevice*, CUstream) except +translate
    uint64_t capture_id(const NativeDevice*, CUstream) except +translate
    void tie_to_capture(
        const NativeDevice*, CUstream, void (*ended)(void*) noexcept nogil, void* data
    ) except +translate
    bool belongs_to(const NativeDevice*, CUstream) except +translate
    bool query(const NativeDevice*, CUstream) except +translate
    void synchronize(const NativeDevice*, CUstream) except +translate
    void synchronize_device(const NativeDevice*) except +translate
    bool is_pinned(const NativeDevice*, const char*, size_t) except +translate
    void copy_async(const NativeDevice*, void*, const void*, size_t, CUstream) except +translate
    void zero_async(const NativeDevice*, void*, size_t, CUstream) except +translate

    cdef cppclass OwnedStream:
        @staticmethod
        OwnedStream create(const NativeDevice*) except +translate
        bool operator bool()
        bool operator!()
        CUstream get()
        void reset()

    cdef cppclass OwnedEvent:
        @staticmethod
        OwnedEvent create(const NativeDevice*, bool timing) except +translate
        bool operator bool()
        bool operator!()
        CUevent get()
        void reset()
        void record(CUstream) except +translate
        void precede(CUstream) except +translate
        bool query() except +translate
        bool ended()
        void synchronize() except +translate
        bool await_briefly(bool naps) except +translate
        void synchronize_quietly()
        float milliseconds_since(const OwnedEvent&) except +translate

    cdef cppclass Memory:
        @staticmethod
        Memory on_device(const NativeDevice*, size_t) except +translate

        @staticmethod
        Memory pooled(
            const NativeDevice*, CUmemoryPool, size_t, CUstream, CUstream release
        ) except +translate

        @staticmethod
        Memory registered(const NativeDevice*, char*, size_t, bool writable) except +translate

        @staticmethod
        Memory pinned(const NativeDevice*, size_t) except +translate
        char* data()
        size_t size()
        void reset()

cdef extern from "trtcy/copier.hpp" namespace "trtcy" nogil:
    cdef cppclass Copier:
        void copy(char* to, const char* source, size_t size)

cdef extern from "trtcy/timeline.hpp" namespace "trtcy" nogil:
    cdef cppclass Timeline:
        void open(const NativeDevice*) except +translate
        CUstream side()
        void enter(CUstream) except +translate
        void mark() except +translate
        OwnedEvent end() except +translate
        OwnedEvent pending() except +translate
        void drain() except +translate
        void close()
        void link(CUstream, CUstream) except +translate
