"""Copies within host memory."""

from cuda cimport Copier
from libc.string cimport memmove
from trtcy_abi cimport pthread_atfork

cdef size_t BRIEF_BYTES = 64 << 10  # up to here, releasing the GIL costs more than the copy

cdef Copier* _copier = NULL


cdef void copy_host(char* to, const char* source, size_t size) noexcept:
    """As `memmove`. A long copy releases the GIL, and a very long one uses several threads."""
    global _copier
    if size <= BRIEF_BYTES:
        if size:
            memmove(to, source, size)
        return
    if _copier == NULL:
        _copier = new Copier()
    with nogil:
        if to < source + size and source < to + size:
            memmove(to, source, size)
        else:
            _copier.copy(to, source, size)


cdef void _forget_threads() noexcept nogil:
    global _copier
    _copier = NULL


pthread_atfork(NULL, NULL, _forget_threads)
