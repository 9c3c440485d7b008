cpdef object adopt(object source, str name)
