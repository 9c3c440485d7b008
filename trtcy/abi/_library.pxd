from trtcy_abi cimport NativeLibrary


cdef class Library:
    cdef NativeLibrary* native
    cdef readonly str line, path
    cdef readonly tuple version
    cdef readonly object table
    cdef object _shared, _parser

    cdef void* parser_entry(self, str name) except NULL
    cpdef list flush_log(self)


cpdef Library get_library(str line=*)
