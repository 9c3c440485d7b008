"""A context's work on the GPU: its order, its streams and events, and the leases that it needs."""

cimport cython
from libc.stdint cimport uintptr_t
from trtcy_execution cimport enqueue, select_profile

from trtcy.arrays._order cimport order_after
from trtcy.driver._leases cimport lease
from trtcy.driver._stream cimport borrow_stream, refuse_capture

from collections.abc import Iterable

from trtcy.errors import ArgumentError


@cython.final
cdef class Queue:
    cdef int retire(self, object held, str kind) except -1:
        """Let go of something, once the work so far has ended."""
        return lease(self.timeline.pending(), held, self.token, kind)

    cdef int set_aux_streams(self, object streams) except -1:
        cdef vector[CUstream] handles
        cdef vector[OwnedStream] holds
        cdef set seen = set()
        if not isinstance(streams, Iterable):
            raise ArgumentError(f"set_aux_streams takes a list of streams, not {streams!r}")
        given = tuple(streams)
        holds.resize(len(given))
        for index, stream in enumerate(given):
            handles.push_back(borrow_stream(stream, self.core.device, &holds[index]))
            number = <uintptr_t>handles.back()
            if number <= 2 or number in seen:  # TensorRT would deadlock
                raise ArgumentError(
                    f"auxiliary stream {index} is a default stream or a repeated one: {stream!r}"
                )
            seen.add(number)
        for stream in self.aux_streams if self.aux_used else ():
            self.retire(stream, "streams")
        self.native.setAuxStreams(handles)
        self.aux_streams, self.aux_handles, self.aux_holds = given, handles, holds
        self.aux_used = False
        return 0

    cdef int check_aux_streams(self) except -1:
        cdef OwnedStream hold
        for stream in self.aux_streams:
            refuse_capture(self.core.device, borrow_stream(stream, self.core.device, &hold))
        return 0

    cdef int refuse_aux_stream(self, CUstream stream) except -1:
        for handle in self.aux_handles:
            if handle == stream:
                raise ArgumentError("the stream of a run cannot be one of its auxiliary streams")
        return 0

    cdef int set_event(self, object event) except -1:
        cdef OwnedEvent hold
        if event is not None:
            if not isinstance(event, Event):
                raise ArgumentError(f"input_consumed_event is a trtcy.Event or None, not {event!r}")
            if (<Event>event)._device is not self.core.device:
                raise ArgumentError(f"{event!r} is not an event of {self.core.device}")
            hold = (<Event>event).open()
        if self.event_used and self.event is not None:
            self.retire(self.event, "events")
        self.native.setInputConsumedEvent(hold.get())
        self.event, self.event_hold = event, hold
        self.event_used = False
        return 0

    cdef int switch_profile(self, int profile, CUstream stream) except -1:
        with nogil:
            self.timeline.enter(stream)
            try:
                select_profile(self.native, profile, self.timeline, stream)
            finally:
                self.timeline.mark()
        return 0

    cdef int submit(self, list views, CUstream stream, bint detour) except -1:
        self.core.gate.enter()
        try:
            self.begin(views, stream)
            with self.core.turn, nogil:
                enqueue(self.native, self.timeline, stream, detour)
        finally:
            self.core.gate.leave()
            self.timeline.mark()
        return 0

    cdef int execute(self, list views, const vector[void*]& addresses) except -1:
        self.core.gate.enter()
        try:
            self.begin(views, self.timeline.side())
            with nogil:
                self.timeline.drain()  # TensorRT uses a stream of its own
            with self.core.turn, nogil:
                self.native.executeV2(addresses)
        finally:
            self.core.gate.leave()
        return 0

    cdef int begin(self, list views, CUstream stream) except -1:
        self.timeline.enter(stream)
        order_after(views, stream, self.core.device)
        if self.aux_streams:  # TensorRT promises to use them for one run only
            self.native.setAuxStreams(self.aux_handles)
        self.aux_used = self.event_used = True
        return 0


cdef Queue new_queue(Core core, IExecutionContext native):
    cdef Queue queue = Queue.__new__(Queue)
    queue.native = native
    queue.core = core
    queue.token = object()
    queue.aux_streams = ()
    queue.timeline.open(core.device.native)
    return queue
