from libc.stdint cimport int32_t
from libcpp cimport bool
from libcpp.atomic cimport atomic
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)())

cdef extern from "trtcy/failure.hpp" namespace "trtcy":
    void translate()

cdef extern from "trtcy/process.hpp" namespace "trtcy" nogil:
    cdef cppclass Process:
        bool alive()
        void require_unforked() except +translate
        void on_cuda_start()
        void on_fork()
        void on_exit()
        void on_finalized()

cdef extern from "trtcy/methods.hpp" namespace "trtcy::raw" nogil:
    const int kMethodCount

    cdef cppclass Declaration:
        const char* name
        const char* signature

    Declaration declaration(int method)

cdef extern from "trtcy/library.hpp" namespace "trtcy" nogil:
    cdef cppclass Message:
        int severity
        string text

    cdef cppclass Log:
        atomic[int] threshold
        atomic[bool] echo_errors
        bool waiting()
        vector[Message] take() except +translate
        void lock()
        void unlock()

    cdef cppclass Slots:
        int& operator[](size_t)

    cdef cppclass ReportedError:
        int32_t code
        string text

    cdef cppclass NativeRecorder "trtcy::Recorder":
        NativeRecorder(Log&, size_t capacity) except +translate
        void define(const Slots&) except +translate
        bool overflowed()
        bool waiting()
        vector[ReportedError] errors() except +translate
        vector[ReportedError] take() except +translate

    cdef cppclass NativeLibrary "trtcy::Library":
        Process* process
        string name
        int32_t version
        Slots slots
        void* create_runtime
        void* create_refitter
        void* create_builder
        Log log
        void define_callbacks() except +translate
