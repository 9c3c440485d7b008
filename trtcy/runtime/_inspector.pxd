from NvInferRuntime cimport IEngineInspector, IExecutionContext

from trtcy.runtime._callbacks cimport ErrorCollector
from trtcy.runtime._context cimport ExecutionContext
from trtcy.runtime._handle cimport EngineHandle


cdef class EngineInspector:
    cdef IExecutionContext _attached  # TensorRT only borrows it
    cdef IEngineInspector _native
    cdef EngineHandle _engine  # None once closed
    cdef ExecutionContext _context
    cdef ErrorCollector _recorder
    cdef object _lock
    cdef object __weakref__

    cdef EngineHandle _open(self)
    cdef int _attach(self, ExecutionContext context) except -1
    cdef str _text(self, int layer, object format, dict tensors)


cpdef EngineInspector new_inspector(EngineHandle engine, object context)
