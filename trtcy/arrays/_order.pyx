"""Keeps the uses of an array in order, on the host and across streams."""

from trtcy.arrays._device_storage cimport DeviceStorage, mark
from trtcy.arrays._view cimport HOST, UNTOUCHED, WRITTEN, OwnArray
from trtcy.driver._leases cimport lease
from trtcy.driver._stream cimport refuse_capture
from trtcy.driver._work cimport await_memory, follow_memory


cdef int await_host(View view, bint writes) except -1:
    """Wait until the host may read a host array, or write it."""
    await_memory(view.low, view.high, writes)
    if view.kind.is_own and not writes:
        (<OwnArray>view.array).raise_failure()
    return 0


cdef int order_after(list views, CUstream stream, Device device) except -1:
    """Make later work on `stream` follow the work that is queued for the arrays elsewhere."""
    cdef View view
    for view in views:
        if view.device == HOST:
            if view.access != UNTOUCHED:
                follow_memory(view.low, view.high, view.access == WRITTEN, stream)
            if view.kind.is_own and view.access != WRITTEN:
                (<OwnArray>view.array).raise_failure()
        elif view.kind.is_own:
            view.uses = (<DeviceStorage>view.owner).uses
            (<DeviceStorage>view.owner).begin_use(stream)
    join_libraries(views, None, stream, device, True)
    return 0


cdef bint join_libraries(
    list views, object library, CUstream stream, Device device, bint before
) except -1:
    """Put the current streams of the arrays' libraries `before` `stream`, or after it.

    `stream` is that of `library`. Says whether there was another.
    """
    cdef View view
    cdef CUstream other
    cdef bint joined = False
    cdef object latest = library
    for view in views:
        if view.device == HOST or view.kind.is_own:
            continue
        if view.kind.library is library or view.kind.library is latest:
            continue
        latest, other = view.kind.library, view.kind.current_stream(view.device)
        if other != stream:
            refuse_capture(device, other)
            mark(device, other if before else stream).precede(stream if before else other)
            joined = True
    return joined


cdef int note_use(list views, OwnedEvent done) except -1:
    """Make later uses of host arrays and of trtcy's own follow `done`. An empty one has happened.
    """
    cdef View view
    cdef Work work = None
    for view in views:
        if view.device != HOST:
            if view.kind.is_own:
                (<DeviceStorage>view.owner).note_use(done, view.uses)
            continue
        if view.kind.is_own and view.access == WRITTEN:
            (<OwnArray>view.array).forget_failure()
        if view.access != UNTOUCHED and done:
            if work is None:
                work = Work()
                work.event, work.held = done, []
            work.held.append(view)
            work.claim(view.low, view.high, view.access == WRITTEN)
    return 0 if work is None else lease(done, work, None, None)


cpdef claim_targets(Work work, list targets):
    """Make later uses of the host arrays among `targets` wait for the work that fills them."""
    cdef View view
    for view in targets or ():
        if view is not None and view.device == HOST:
            work.claim(view.low, view.high, True)
            if view.kind.is_own:
                (<OwnArray>view.array).writer = work
