cdef void copy_host(char* to, const char* source, size_t size) noexcept
