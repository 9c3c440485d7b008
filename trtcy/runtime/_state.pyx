"""The parts of an open context, and a run, which needs them all."""

cimport cython
from cuda cimport OwnedEvent
from libcpp.vector cimport vector

from trtcy.arrays._order cimport note_use
from trtcy.arrays._view cimport View, find_overlap
from trtcy.driver._stream cimport borrow_stream, refuse_capture
from trtcy.runtime._binding cimport Binding
from trtcy.runtime._debug cimport new_debug_state
from trtcy.runtime._hooks cimport new_hooks
from trtcy.runtime._queue cimport new_queue
from trtcy.runtime._tensors cimport new_tensors

import logging

from trtcy.errors import ArgumentError, ClosedError, DTypeError, ShapeError, UnsupportedError
from trtcy.runtime import hopper
from trtcy.runtime.snapshots import Problem, Readiness

_MISTAKES = (ArgumentError, ClosedError, DTypeError, ShapeError, UnsupportedError)

logger = logging.getLogger("trtcy")


@cython.final
cdef class State:
    cdef list check(self, bint infer, list problems):
        """Add all that would stop a run to `problems`, and return the views of the arrays.

        Without `infer`, whatever depends on the outputs' shapes goes unchecked.
        """
        cdef Binding binding, scratch = self.tensors.scratch
        cdef list read = [], written = [], subjects = [], written_subjects = []
        cdef list views = [_check_input(binding, problems) for binding in self.tensors.bindings]
        cdef bint inferred = False
        if infer and not _lack_of_shapes(self.tensors, problems):
            try:
                inferred = self.tensors.infer_if_specified()
            except _MISTAKES as error:
                _add(problems, "shapes", error)
        for binding, view in zip(self.tensors.bindings, views):
            if not binding.is_input:
                view = _check_output(self, binding, inferred, problems)
            if view is not None:
                shares = binding.is_input or self.core.aliased[binding.position]
                (read if shares else written).append(view)
                (subjects if shares else written_subjects).append(binding.name)
        if scratch is not None and (view := _check_scratch(self, inferred, problems)) is not None:
            written.append(view)
            written_subjects.append(scratch.name)
        if overlap := find_overlap(read, written):
            first, second = [(subjects + written_subjects)[index] for index in overlap]
            text = f"the arrays for {first!r} and {second!r} overlap"
            problems.append((second, ArgumentError, text))
        _check_attachments(self, problems)
        return read + written

    cdef object readiness(self, bint infer):
        cdef list problems = []
        self.check(infer, problems)
        return _as_readiness(problems, infer)

    cdef CUstream accept(self, object stream, OwnedStream* hold) except? NULL:
        """The handle of a stream that a run may use."""
        cdef CUstream handle = borrow_stream(stream, self.core.device, hold)
        refuse_capture(self.core.device, handle)
        self.queue.refuse_aux_stream(handle)
        return handle

    cdef list prepare(self):
        """Raise unless a run is possible. The views that it returns go to `finish` afterwards."""
        cdef Binding scratch = self.tensors.scratch
        cdef list problems = []
        cdef list views = self.check(True, problems)
        if problems:
            raise problems[0][1](str(_as_readiness(problems, True)))
        if scratch is not None:
            size = 0 if scratch.array is None else scratch.current().nbytes
            self.native.setDeviceMemoryV2(scratch.address if size else NULL, size)
        self.unreported = False
        self.tensors.note_run()
        self.hooks.begin(views)
        return views

    cdef int run(self, object stream, bint synchronous) except -1:
        cdef OwnedStream hold
        cdef CUstream handle = NULL
        cdef vector[void*] addresses
        cdef Binding binding
        if not synchronous:
            handle = self.accept(stream, &hold)
        # `report` uses the stream of the run, so that must be one of our own, which stays.
        cdef bint deferred = self.hooks.profiler is not None and not self.hooks.emits_profile
        cdef list views = self.prepare()
        try:
            if synchronous:
                # TensorRT may look for a profile's addresses after those of the earlier profiles.
                for binding in self.tensors.bindings * len(self.core.scratch_sizes):
                    addresses.push_back(binding.address)
                self.queue.execute(views, addresses)
            else:
                self.queue.submit(views, handle, deferred)
        finally:
            self.finish(views)
        self.unreported = deferred
        if self.hooks.debug_listener is not None and not (self.hooks.tensors_heard or self.warned):
            self.warned = True
            logger.warning(
                "the debug listener heard of no tensor; that needs both a plan built with "
                "debug_tensors and a debug state that is on"
            )
        return 0

    cdef int report(self) except -1:
        if self.hooks.profiler is None:
            raise ArgumentError("the context has no profiler")
        if self.hooks.emits_profile:
            return 0
        if not self.unreported:
            raise ArgumentError("there has been no profiled run since the last report")
        self.unreported = False
        self.hooks.begin([])
        try:
            with nogil:
                self.queue.timeline.drain()
                self.native.reportToProfiler()
        finally:
            self.finish([])
        return 0

    cdef int set_output_allocator(self, Py_ssize_t position, object allocator) except -1:
        self.hooks.set_output_allocator(position, allocator)
        if allocator is not None:
            self.tensors.release(self.tensors.bindings[position])
        return self.finish([])

    cdef int set_debug_listener(self, object listener) except -1:
        if listener is None and self.debug.is_on():  # or every run would fail
            self.debug.set_all(False)
        return self.hooks.set_debug_listener(listener)

    cdef int finish(self, list views) except -1:
        cdef OwnedEvent done
        try:
            done = self.queue.timeline.end()
            note_use(views, done)
            self.core.library.flush_log()
        finally:
            self.hooks.finish(done, self.queue.token)
        return 0


cdef int _add(list problems, str subject, object error) except -1:
    problems.append((subject, type(error), str(error)))
    return 0


cdef object _as_readiness(list problems, bint infer):
    listed = tuple([Problem(subject, text) for subject, _, text in problems])
    return Readiness(not problems, infer, listed)


cdef bint _lack_of_shapes(Tensors tensors, list problems) except -1:
    """Whether a shape tensor is among the problems, so that inference would only repeat it."""
    return any([tensors.find(problem[0]).tensor.is_shape_tensor for problem in problems])


cdef View _check_input(Binding binding, list problems):
    cdef View view
    if not binding.is_input:
        return None
    name = binding.name
    if not binding.has_shape:
        text = f"input {binding.tensor} needs a shape from set_input_shape"
        problems.append((name, ShapeError, text))
    if binding.address == NULL:
        what = "its values" if binding.tensor.is_shape_tensor else "an array"
        text = f"input {name!r} needs {what} from set_tensor_address"
        problems.append((name, ArgumentError, text))
    try:
        view = binding.current()
        if binding.tensor.is_shape_tensor:
            binding.check_values(view)
        elif view is not None and binding.has_shape:
            binding.check_fit(view, binding.shape())
        return view
    except _MISTAKES as error:
        _add(problems, name, error)


cdef View _check_output(State state, Binding binding, bint inferred, list problems):
    cdef View view
    name = binding.name
    if binding.position in state.hooks.output_allocators:
        return None
    shape = state.tensors.shape(binding, inferred)
    if inferred and -1 in shape:
        text = f"the size of output {name!r} depends on the data, so it needs set_output_allocator"
        problems.append((name, ArgumentError, text))
        return None
    if binding.address == NULL:
        text = f"output {name!r} needs an array from set_tensor_address, or an allocator"
        problems.append((name, ArgumentError, text))
    try:
        view = binding.current()
        if view is not None and -1 not in shape:
            binding.check_fit(view, shape)
        return view
    except _MISTAKES as error:
        _add(problems, name, error)


cdef View _check_scratch(State state, bint inferred, list problems):
    cdef View view
    try:
        view = state.tensors.scratch.current()
        given = 0 if view is None else view.nbytes
        if inferred and given < (needed := state.native.updateDeviceMemorySizeForShapes()):
            raise ShapeError(
                f"these shapes need {needed} bytes of scratch memory, but device_memory has {given}"
            )
        if not inferred and view is None and state.core.scratch_sizes[state.tensors.profile]:
            raise ShapeError('a "user_managed" context needs scratch memory in device_memory')
        return view
    except _MISTAKES as error:
        _add(problems, "device_memory", error)


cdef int _check_attachments(State state, list problems) except -1:
    try:
        state.queue.check_aux_streams()
    except _MISTAKES as error:
        problems.append(("aux_streams", type(error), f"an auxiliary stream is unusable: {error}"))
    if state.queue.event is not None and not state.queue.event._event:
        problems.append(("input_consumed_event", ClosedError, "the input-consumed event is closed"))
    if state.hooks.debug_listener is None and state.debug.is_on():
        text = "a debug state is on, so the context needs a debug_listener"
        problems.append(("debug_listener", ArgumentError, text))
    return 0


cdef State new_state(Core core, str strategy):
    cdef State state = State.__new__(State)
    if core.races:
        hopper.warn("in an ExecutionContext")
    state.core = core
    state.strategy = strategy
    state.native = core.create_context(strategy, False)
    state.recorder = Recorder(core.library)
    state.native.setErrorRecorder(state.recorder.native)
    state.queue = new_queue(core, state.native)
    state.tensors = new_tensors(core, state.native, state.queue, strategy == "user_managed")
    state.hooks = new_hooks(core, state.native)
    state.hooks.set_debug_listener(None)  # TensorRT-RTX crashes if asked for it before it is set
    state.debug = new_debug_state(core, state.native)
    return state
