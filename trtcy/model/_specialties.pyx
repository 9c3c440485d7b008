"""Chooses the shapes that get kernels of their own.

Those are faster, but each such shape makes TensorRT-RTX stall for longer at its first call, and
keep host memory as long as a model of the plan is open: about 10 MiB with MiniLM. The other shapes
run on its generic kernels.
"""

cdef Py_ssize_t FIRST_SHAPES = 8  # get them at once
cdef Py_ssize_t SHAPE_LIMIT = 256
cdef unsigned long long CALLS_TO_EARN = 32


cdef int weigh(Form form, Kernels kernels, bint lasting) except -1:
    """Count a call of a form that is new or `generic`, and decide whether it stays so.

    A `lasting` call goes into the caller's graph, which keeps its kernels.
    """
    form.calls += 1
    if not (form.calls == 1 or form.calls == CALLS_TO_EARN or lasting):
        return 0
    if len(kernels.extents) < (SHAPE_LIMIT if form.calls > 1 or lasting else FIRST_SHAPES):
        kernels.extents.add(form.extents)
    form.generic = form.extents not in kernels.extents
    return 0
