"""Streams and events, and the streams of other libraries."""

cimport cython
from cuda cimport belongs_to, is_capturing, query
from libc.stdint cimport uintptr_t

from trtcy.driver._device cimport await_event, get_device
from trtcy.driver._leases cimport sweep

from trtcy.errors import ArgumentError, ClosedError, UnsupportedError


@cython.final
cdef class Stream:
    """Stream(device="cuda")

    A CUDA stream that does not synchronize with the default stream. Other libraries take it
    through `__cuda_stream__` or `handle`.
    """

    def __cinit__(self, device="cuda"):
        self._device = get_device(device)
        with nogil:
            self._stream = OwnedStream.create(self._device.native)

    cdef OwnedStream open(self) except *:
        if not self._stream:
            raise ClosedError("the stream is closed")
        return self._stream

    @property
    def handle(self) -> int:
        """The `CUstream`, valid until `close`."""
        return <uintptr_t>self.open().get()

    @property
    def device(self) -> str:
        """The GPU, such as `"cuda:0"`."""
        return str(self._device)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def query(self) -> bool:
        """Whether all queued work has ended."""
        return query(self._device.native, self.open().get())

    def synchronize(self) -> None:
        """Wait for all queued work, without the GIL."""
        cdef OwnedStream stream = self.open()
        cdef OwnedEvent end = OwnedEvent.create(self._device.native, False)
        refuse_capture(self._device, stream.get())
        with nogil:
            end.record(stream.get())
        await_event(end)
        sweep()

    def wait_event(self, Event event not None) -> None:
        """Make later work on this stream wait for the event. The host does not wait."""
        event.open().precede(self.open().get())

    def close(self) -> None:
        """Free the stream. Queued work still runs."""
        self._stream.reset()

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()

    def __repr__(self) -> str:
        state = hex(self.handle) if self._stream else "closed"
        return f"<Stream on {self._device}, {state}>"


@cython.final
cdef class Event:
    """Event(device="cuda", *, timing=False)

    A point in a stream's work. With `timing`, it also records when that point was reached.
    """

    def __cinit__(self, device="cuda", *, bint timing=False):
        self._device = get_device(device)
        self.timing = timing
        self._event = OwnedEvent.create(self._device.native, timing)

    cdef OwnedEvent open(self) except *:
        if not self._event:
            raise ClosedError("the event is closed")
        return self._event

    @property
    def handle(self) -> int:
        """The `CUevent`, valid until `close`."""
        return <uintptr_t>self.open().get()

    def record(self, stream) -> None:
        """Mark the end of the work now queued on `stream`."""
        cdef OwnedEvent event = self.open()
        cdef OwnedStream hold
        cdef CUstream handle = borrow_stream(stream, self._device, &hold)
        with nogil:
            event.record(handle)

    def query(self) -> bool:
        """Whether the recorded work has ended."""
        return self.open().query()

    def synchronize(self) -> None:
        """Wait for the recorded work, without the GIL."""
        await_event(self.open())
        sweep()

    def elapsed_time(self, Event end not None) -> float:
        """The milliseconds from this event to `end`. Waits for both."""
        if not (self.timing and end.timing):
            raise ArgumentError("both events must be made with timing=True")
        self.synchronize()
        end.synchronize()
        return end.open().milliseconds_since(self.open())

    def close(self) -> None:
        """Free the event. Streams that wait for it are not affected."""
        self._event.reset()

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        self.close()

    def __repr__(self) -> str:
        state = hex(self.handle) if self._event else "closed"
        return f"<Event on {self._device}, {state}>"


cdef CUstream borrow_stream(object stream, Device device, OwnedStream* hold) except? NULL:
    """The handle of any library's stream. `hold` keeps one of ours from being closed meanwhile."""
    if isinstance(stream, Stream):
        hold[0] = (<Stream>stream).open()
    if hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:
        number = getattr(stream, "cuda_stream", stream)  # torch, before it had the protocol
    if type(number) is not int or not 0 <= number < 1 << 64:
        raise ArgumentError(
            f"a stream is a trtcy.Stream, another library's stream or a handle, not {stream!r}"
        )
    cdef CUstream handle = <CUstream><uintptr_t>number
    if not belongs_to(device.native, handle):
        raise ArgumentError(f"{stream!r} is not a stream of {device}")
    return handle


cdef int refuse_capture(Device device, CUstream stream) except -1:
    if is_capturing(device.native, stream):
        raise UnsupportedError(
            "the stream is being captured into a CUDA graph; make this call outside the capture"
        )
    return 0
