from trtcy.runtime._handle cimport EngineHandle
from trtcy.runtime._state cimport ContextLock, ContextState


cdef class ExecutionContext:
    cdef ContextLock lock
    cdef ContextState state  # None once closed; used only within the lock
    cdef object _engine
    cdef object __weakref__

    cdef int _bind(self, object name, object memory, int is_input) except -1
    cdef int _run(self, object stream, bint synchronous) except -1


cpdef ExecutionContext new_context(object owner, EngineHandle engine, object strategy)
