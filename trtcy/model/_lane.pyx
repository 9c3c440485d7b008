"""A lane: the contexts, scratch memory, staging and graphs that serve one stream at a time.

Graphs that share scratch memory would spoil each other on two streams, so all of a lane's work is
kept in one order. One thread holds the lane for the whole of a call.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cuda cimport CUfunction, OwnedEvent, query
from libc.string cimport memcpy, memset
from trtcy_execution cimport Graph, select_profile

from trtcy.abi._dims cimport to_shape
from trtcy.abi._process cimport process
from trtcy.arrays._view cimport ArrayView
from trtcy.driver._leases cimport hand_over, sweep
from trtcy.model._signature cimport GROWN, IN_PLACE, RELAY_BYTES, VALUES, TensorBinding
from trtcy.runtime._callbacks cimport new_hooks
from trtcy.runtime._handle cimport CAPTURED, REFUSED

from trtcy.enums import TensorFormat
from trtcy.errors import LibraryError, ShapeError, UnsupportedError
from trtcy.model.layouts import Layout
from trtcy.runtime import hopper
from trtcy.runtime.callbacks import GrowingAllocator
from trtcy.runtime.engine import engine_of

# The calls without a graph that it takes to capture one:
cdef Py_ssize_t CALLS_FOR_GRAPH = 2  # with the same addresses
cdef Py_ssize_t CALLS_FOR_RELAY = 4  # with the same signature
cdef Py_ssize_t CALLS_TO_BYPASS_RELAY = 16  # with the same addresses; this saves only two copies
# An enqueue after a change of shape costs several ordinary ones. It counts as three towards a
# relay, and a bypass that needs one takes this many calls.
cdef Py_ssize_t COST_OF_CHANGE = 3
cdef Py_ssize_t CALLS_TO_BYPASS_WITH_CHANGE = 256
# A context of TensorRT-RTX 1.6 keeps host memory for every change of shape (93 KiB with MiniLM)
# until it is destroyed, so it is replaced after this many, beyond those that its graphs took.
cdef size_t SHAPE_CHANGE_LIMIT = 1024
cdef size_t CHANGES_PER_GRAPH = 3


@cython.final
@cython.no_gc
cdef class LaneContext:
    """One of a lane's execution contexts, and the shapes and scratch memory that it is set to."""


cdef extern from "<malloc.h>" nogil:
    int malloc_trim(size_t pad)


@cython.final
@cython.no_gc
cdef class _Retired:
    """Contexts whose memory goes back to the system. The next ones' threads get other heaps."""

    cdef list held

    def __dealloc__(self) -> None:
        cdef bint trims = any(self.held or ())
        self.held = None
        if trims and process().alive():
            with nogil:
                malloc_trim(0)


@cython.final
@cython.no_gc  # so that the collector cannot free its parts before `__dealloc__` has waited
cdef class Lane:
    """Lane(engine, counters, graphs, profiler). It allocates nothing until its first use."""

    def __cinit__(
        self, EngineHandle engine not None, CallCounters counters not None, bint graphs, profiler
    ):
        self.engine, self.epoch = engine, engine.runtime_cache.epoch
        self.profiler = profiler
        self.counters = counters
        self.contexts = [None, None] * len(engine.scratch_sizes)
        self.staging = StagingBuffers(engine.device, False)
        self.scratch = ScratchMemory(engine.device, max(engine.scratch_sizes))
        self.addresses.resize(len(engine.tensors) + 1)
        self.weight_names = ()
        self.hidden_memory = []
        self.context_per_graph = engine.quirks.ties_graph_to_context or (
            engine.quirks.frees_shape_values and any([t.is_shape_tensor for t in engine.tensors])
        )
        graphs = graphs and profiler is None
        self.graph_cache = GraphCache(
            graphs, engine.specializes, self.context_per_graph, engine.device.gpu.memory
        )
        self.timeline.open(engine.device.native)
        if graphs:  # CUDA may wait for the whole GPU to load it, which a call must not
            engine.device.copy_kernel()

    def __dealloc__(self) -> None:
        self.timeline.close()

    cdef int close(self) except -1:
        self.timeline.close()
        if self.engine is not None:
            # A context may be compiling into the cache that the closing thread is about to save.
            with self.engine.runtime_cache.lock:
                self.graph_cache = self.contexts = self.active = self.full_order = None
        self.staging = self.engine = self.profiler = self.allocator = self.scratch = None
        self.hidden_memory = None
        self.relay_memory.reset()
        sweep()
        return 0

    cdef LaneContext context(self, int profile, bint generic):
        if self.contexts[2 * profile + generic] is None:
            self.contexts[2 * profile + generic] = self.new_context(profile, generic)
        return self.contexts[2 * profile + generic]

    cdef int renew(self, int profile) except -1:
        """Replace the active context."""
        cdef LaneContext old = self.active
        self.active = self.new_context(profile, old.generic)
        self.contexts[2 * profile + old.generic] = self.active
        return hand_over(self.timeline.pending(), (old, self.graph_cache.expire(old)))

    cdef int drop_old_generic(self) except -1:
        """Drop the generic contexts of an earlier epoch and their graphs, to free its cache."""
        if self.epoch == self.engine.runtime_cache.epoch:
            return 0
        cdef OwnedEvent until = self.timeline.pending()
        self.epoch = self.engine.runtime_cache.epoch
        cdef list contexts = self.contexts[1::2]
        cdef _Retired retired = _Retired.__new__(_Retired)
        retired.held = contexts + self.graph_cache.drop_generic()
        self.contexts[1::2], self.active = [None] * len(contexts), None
        contexts.clear()
        return hand_over(until, retired) if any(retired.held) else 0

    cdef LaneContext new_context(self, int profile, bint generic):
        cdef LaneContext context = LaneContext.__new__(LaneContext)
        # TensorRT-RTX captures a dynamic engine only if the scratch memory is the caller's.
        kernels = "none" if generic else "eager" if self.compiles_at_once else None
        context.native = self.engine.create_context("user_managed", kernels)
        context.generic = generic
        if profile:
            with nogil:
                self.timeline.enter(self.timeline.side())
                select_profile(context.native, profile, self.timeline, self.timeline.side())
        if self.profiler is not None:
            context.hooks = new_hooks(self.engine, context.native)
            context.hooks.set_profiler(self.profiler, True)
        return context

    cdef int set_shapes(self, LaneContext context, CallSignature signature) except -1:
        cdef TensorBinding* binding
        cdef size_t index
        if context.signature is signature:
            return 0
        context.signature = None
        context.shape_changes += 1
        for index in range(signature.input_count):
            binding = &signature.bindings[index]
            name = <bytes>self.engine.names[binding.position]
            context.native.setInputShape(name, binding.dims)
            if binding.placement == VALUES:
                context.native.setTensorAddress(name, binding.values)
        context.signature = signature
        return 0

    cdef int set_addresses(
        self, LaneContext context, CallSignature signature, bint relay
    ) except -1:
        cdef TensorBinding* binding
        cdef char* address
        cdef size_t index
        if context.scratch != self.scratch.data:
            context.native.setDeviceMemoryV2(self.scratch.data, self.scratch.size)
            context.scratch = self.scratch.data
        for index in range(signature.bindings.size()):
            binding = &signature.bindings[index]
            if binding.placement != VALUES and binding.placement != GROWN:
                address = self.addresses[index]
                if relay and binding.size and not binding.is_state:
                    address = self.relay_memory.data() + binding.relay_offset
                context.native.setTensorAddress(<bytes>self.engine.names[binding.position], address)
        for index in range(<size_t>len(self.weight_names)):
            address = self.addresses[signature.bindings.size() + 1 + index]
            if address == NULL:
                address = self.engine.placeholder.data()
            context.native.setTensorAddress(<bytes>self.weight_names[index], address)
        for position, offset in signature.hidden_offsets:
            address = self.room_for_hidden(signature) + <size_t>offset
            context.native.setTensorAddress(<bytes>self.engine.names[position], address)
        return 0

    cdef int spare_states(self, LaneContext context, CallSignature signature) except -1:
        """Keep a run whose results will be overwritten from updating the states too."""
        cdef char* address = self.room_for_hidden(signature) + signature.spare_offset
        for binding in signature.bindings:
            if binding.is_state:
                context.native.setTensorAddress(<bytes>self.engine.names[binding.position], address)
        return 0

    cdef char* room_for_hidden(self, CallSignature signature) except NULL:
        """Where the hidden outputs go. Smaller blocks stay, as graphs have their addresses."""
        cdef ScratchMemory block = self.hidden_memory[-1] if self.hidden_memory else None
        cdef size_t held = 0 if block is None else block.size
        if held < signature.hidden_bytes:
            block = ScratchMemory(self.engine.device, max(signature.hidden_bytes, 2 * held))
            block.provide(None, NULL)
            self.hidden_memory.append(block)
        return block.data

    cdef int set_allocators(self, LaneContext context, CallSignature signature) except -1:
        cdef TensorBinding* binding
        cdef size_t index
        if context.hooks is None:
            context.hooks = new_hooks(self.engine, context.native)
        if signature.grows and self.allocator is None:
            self.allocator = GrowingAllocator(engine_of(self.engine))
        for index in range(signature.input_count, signature.bindings.size()):
            binding = &signature.bindings[index]
            allocator = self.allocator if binding.placement == GROWN else None
            context.hooks.set_output_allocator(binding.position, allocator)
        return 0

    cdef int resolve(self, CallSignature signature) except -1:
        """Work out a signature's output shapes, and the layouts of tensors that are not linear."""
        cdef LaneContext context = self.context(signature.profile, signature.generic)
        cdef size_t index
        try:
            self.set_shapes(context, signature)
            context.native.inferShapes()
        except LibraryError as error:
            raise ShapeError(f"the model cannot run these input shapes: {error}") from None
        signature.output_shapes, signature.layouts = [], {}
        signature.place_hidden(
            self.engine, [self.engine.output_shape(context.native, at) for at in signature.hidden]
        )
        for index in range(signature.bindings.size()):
            position = signature.bindings[index].position
            name = <bytes>self.engine.names[position]
            if index < signature.input_count:
                shape = to_shape(signature.bindings[index].dims)
            else:
                shape = self.engine.output_shape(context.native, position)
                signature.output_shapes.append(shape)
            if self.engine.format(name, signature.profile) is TensorFormat.LINEAR:
                continue
            if -1 in shape:
                raise UnsupportedError(
                    f"a Model cannot run this engine, as {self.engine.tensors[position].name!r} is "
                    "not linear and its size depends on the data; use an ExecutionContext"
                )
            strides = to_shape(context.native.getTensorStrides(name))
            signature.layouts[index] = Layout(
                shape, self.engine.io_info(position, signature.profile, strides)
            )
        return 0

    cdef int run(
        self, CallSignature signature, list views, BoundWeights weights, CUstream stream,
        SlotTransfers transfers,
    ) except -1:
        """Queue one call. `views` follows the bindings.

        `transfers` copies the host arrays. Without it the lane does, and waits for host outputs.
        """
        cdef size_t changes = SHAPE_CHANGE_LIMIT + CHANGES_PER_GRAPH * len(self.graph_cache.graphs)
        if signature.generic:
            if signature.epochs <= self.engine.runtime_cache.epoch:
                self.engine.count_generic_shape()
                signature.epochs = self.engine.runtime_cache.epoch + 1
            self.drop_old_generic()
        self.active = self.context(signature.profile, signature.generic)
        self.engine.refit_lock.enter()
        try:
            if self.generation != self.engine.refit_lock.generation:  # it has been refitted
                hand_over(self.timeline.pending(), self.graph_cache.clear())
                self.generation = self.engine.refit_lock.generation
            if self.active.shape_changes >= changes and self.engine.quirks.leaks_for_each_shape:
                self.renew(signature.profile)
            self.scratch.provide(self.lender, stream)
            self.bind_addresses(signature, views, weights)
            return self.run_with_copies(signature, views, stream, transfers)
        finally:
            self.engine.refit_lock.leave()

    cdef int bind_addresses(
        self, CallSignature signature, list views, BoundWeights weights
    ) except -1:
        """Note the addresses of the arrays that the engine works on in place."""
        cdef size_t index
        cdef ArrayView view
        for index in range(signature.bindings.size()):
            view = views[index]
            if signature.bindings[index].placement == IN_PLACE and view.nbytes:
                self.addresses[index] = view.data
            else:
                self.addresses[index] = self.engine.placeholder.data()
        self.addresses[signature.bindings.size()] = self.scratch.data
        if weights is not None:
            self.weight_names, self.weight_addresses = weights.names, weights.addresses
            memcpy(
                &self.addresses[signature.bindings.size() + 1],
                PyBytes_AS_STRING(weights.addresses),
                len(weights.addresses),
            )
        return 0

    cdef int run_with_copies(
        self, CallSignature signature, list views, CUstream stream, SlotTransfers transfers
    ) except -1:
        """Queue the engine's work, between the copies of the host arrays."""
        cdef bint stages = signature.pinned_bytes or signature.staged_bytes
        if stages and transfers is None:
            self.staging.reserve(signature, &self.timeline)
        self.timeline.enter(stream)
        try:
            if transfers is not None:
                transfers.staging.bind_addresses(signature, self.addresses.data())
                if signature.uploads:
                    transfers.uploaded.precede(stream)
            elif stages:
                self.staging.bind_addresses(signature, self.addresses.data())
                self.staging.send(signature, views, stream)
            if signature.grows or not self.graph_cache.enabled:  # a graph cannot wait for the sizes
                self.run_uncached(signature, stream)
            else:
                self.launch_or_capture(signature, stream)
            if signature.downloads and transfers is None:
                self.staging.fetch(signature, views, stream)
        finally:
            if signature.waits and transfers is None:  # even on failure: copies may be queued
                with nogil:
                    self.timeline.drain()
            elif not self.permanent_stream:
                self.timeline.mark()
        if signature.delivers and transfers is None:
            self.staging.deliver(signature, views)
        return 0

    cdef object key_of(self, CallSignature signature, bint relay):
        """The signature, and the addresses that its graph or its relay keeps."""
        cdef size_t index, count = signature.bindings.size()
        cdef size_t first = count if relay and not signature.states else 0
        cdef Py_ssize_t head = len(signature.key), tail = (count + 1 - first) * sizeof(char*)
        cdef bytes key = PyBytes_FromStringAndSize(NULL, 1 + head + tail)
        cdef char* data = PyBytes_AS_STRING(key)
        data[0] = relay
        memcpy(data + 1, PyBytes_AS_STRING(signature.key), head)
        memcpy(data + 1 + head, &self.addresses[first], tail)
        for index in range(first, count if relay else 0):
            if not signature.bindings[index].is_state:
                memset(data + 1 + head + index * sizeof(char*), 0, sizeof(size_t))
        return key if self.weight_addresses is None else (key, self.weight_addresses)

    cdef int launch_or_capture(self, CallSignature signature, CUstream stream) except -1:
        """Launch the graph of these addresses, or else the relay, or else enqueue plainly."""
        cdef GraphCache graph_cache = self.graph_cache
        cdef bint stale, due
        key = self.key_of(signature, False)
        graph_cache.count_call()

        cdef CapturedGraph captured = graph_cache.find(key)
        if captured is not None:
            stale = graph_cache.is_stale(captured, self.active.generic)
            if stale and not self.would_wait(signature, stream):
                return self.enqueue_and_capture(signature, False, stream)
            with nogil:
                captured.graph.launch(stream)
            self.counters.replayed += 1
            return 0

        cdef bint changes = self.active.signature is not signature
        captured = graph_cache.find(self.key_of(signature, True)) if signature.relayable else None
        cdef Py_ssize_t needed, misses = graph_cache.count_miss(key, captured is not None)
        if captured is not None:
            needed = CALLS_TO_BYPASS_WITH_CHANGE if changes else CALLS_TO_BYPASS_RELAY
            due = misses >= needed and graph_cache.may_capture()
            if due and not self.would_wait(signature, stream):
                return self.enqueue_and_capture(signature, False, stream)
            stale = graph_cache.is_stale(captured, self.active.generic)
            if stale and not self.would_wait(signature, stream):
                return self.enqueue_and_capture(signature, True, stream)
            self.plan_copies(signature)
            with nogil:
                captured.graph.set_copies(self.before, self.after)
                captured.graph.launch(stream)
            self.counters.relayed += 1
            return 0

        # With shape tensors the relay comes first, so that new addresses need no plain enqueue.
        cdef bint relay_first = signature.relayable and len(signature.values) > 0
        if misses >= CALLS_FOR_GRAPH and not relay_first and graph_cache.may_capture():
            return self.enqueue_and_capture(signature, False, stream)
        signature.misses += COST_OF_CHANGE if changes else 1
        needed = CALLS_FOR_GRAPH if relay_first else CALLS_FOR_RELAY
        if signature.relayable and signature.misses >= needed and graph_cache.may_capture():
            signature.misses = 0
            return self.enqueue_and_capture(signature, True, stream)
        return self.run_uncached(signature, stream)

    cdef bint would_wait(self, CallSignature signature, CUstream stream) except -1:
        """TensorRT's enqueue waits for its stream when a shape tensor's values have changed."""
        if not signature.values:
            return False
        unchanged = not self.context_per_graph and self.active.signature is signature
        return not (unchanged or query(self.engine.device.native, stream))

    cdef int enqueue_plainly(
        self, LaneContext context, CallSignature signature, CUstream stream
    ) except -1:
        cdef bint spares = self.engine.needs_full_order and len(signature.states) > 0
        self.set_shapes(context, signature)
        if signature.grows or context.hooks is not None:
            self.set_allocators(context, signature)
            context.hooks.begin([])
        try:
            self.set_addresses(context, signature, False)
            if spares:
                self.spare_states(context, signature)
            self.engine.enqueue(context.native, self.timeline, stream, False)
            if spares:
                self.set_addresses(context, signature, False)
        finally:
            if context.hooks is not None:
                context.hooks.finish(self.timeline.end(), None)
                self.timeline.enter(stream)
        self.counters.enqueued += 1
        self.engine.library.flush_log()
        return 0

    cdef int run_uncached(self, CallSignature signature, CUstream stream) except -1:
        """Serve a call that has no graph in the cache, and gets none."""
        self.enqueue_plainly(self.active, signature, stream)
        if self.engine.needs_full_order:
            self.rerun_in_full_order(self.active, signature, stream)
        return 0

    cdef int rerun_in_full_order(
        self, LaneContext context, CallSignature signature, CUstream stream
    ) except -1:
        """Overwrite the results of a plain enqueue with those of a graph for this call alone."""
        cdef Graph graph
        cdef vector[void*] addresses
        cdef TensorBinding* binding
        cdef size_t index, count = signature.bindings.size()
        if signature.grows:
            raise hopper.refusal("the size of an output depends on the data")
        if self.profiler is None:
            if not self.engine.capture_now(&graph, context.native, self.timeline):
                raise hopper.refusal("this call cannot be captured")
            with nogil:
                graph.instantiate()
                graph.launch(stream)
            return 0
        addresses.resize(len(self.engine.tensors), self.engine.placeholder.data())
        for index in range(count):
            binding = &signature.bindings[index]
            by_value = binding.placement == VALUES
            addresses[binding.position] = binding.values if by_value else self.addresses[index]
        for index, name in enumerate(self.weight_names, count + 1):
            if self.addresses[index] != NULL:
                addresses[self.engine.names.index(name)] = self.addresses[index]
        for position, offset in signature.hidden_offsets:
            addresses[position] = self.room_for_hidden(signature) + <size_t>offset
        if self.full_order is None:
            self.full_order = FullOrderRunner(self.engine)
        return self.full_order.run(
            context.native, signature.profile, addresses, &self.timeline, stream
        )

    cdef int enqueue_and_capture(
        self, CallSignature signature, bint relay, CUstream stream
    ) except -1:
        """Serve this call with a plain enqueue, and capture a graph for the later ones.

        The enqueue also does the updates that TensorRT puts off after a change of shape, which
        must not end up in the graph.
        """
        cdef CapturedGraph captured = CapturedGraph.__new__(CapturedGraph)
        cdef LaneContext context = self.active
        cdef object dropped = captured
        try:
            if self.context_per_graph:
                context = self.new_context(signature.profile, context.generic)
                self.timeline.enter(stream)
            captured.context, captured.signature = context, signature
            captured.generic = context.generic
            self.enqueue_plainly(context, signature, stream)
            if self.capture_graph(captured, context, signature, relay) == CAPTURED:
                with nogil:
                    captured.nodes = captured.graph.instantiate()
                self.counters.captures += 1
                dropped = self.graph_cache.store(self.key_of(signature, relay), captured)
                if self.engine.needs_full_order:
                    with nogil:
                        captured.graph.launch(stream)
            elif self.engine.needs_full_order:
                self.set_addresses(context, signature, False)
                self.rerun_in_full_order(context, signature, stream)
        finally:
            if dropped is captured:
                self.graph_cache.note_failure()
            if dropped:  # it may be all that holds a context with work queued
                hand_over(self.timeline.pending(), dropped)
                self.timeline.enter(stream)
        return 0

    cdef CaptureResult capture_graph(
        self, CapturedGraph captured, LaneContext context, CallSignature signature, bint relay
    ) except FAILED:
        """Make the graph of what `context` has just enqueued."""
        cdef CUfunction kernel = NULL
        self.before.clear()
        self.after.clear()
        if relay:
            kernel = self.engine.device.copy_kernel()
            if kernel == NULL:
                signature.relayable = False
                return REFUSED
            if self.relay_memory.data() == NULL:
                with nogil:
                    self.relay_memory = Memory.on_device(self.engine.device.native, RELAY_BYTES)
            self.set_addresses(context, signature, True)
            self.plan_copies(signature)
        return self.engine.capture(
            &captured.graph, context.native, self.timeline, kernel, self.before, self.after
        )

    cdef int plan_copies(self, CallSignature signature) except -1:
        """The copies between the call's addresses and the relay's own."""
        cdef TensorBinding* binding
        cdef size_t index
        self.before.clear()
        self.after.clear()
        for index in range(signature.bindings.size()):
            binding = &signature.bindings[index]
            if binding.is_state:
                continue
            own = self.relay_memory.data() + binding.relay_offset
            if index < signature.input_count:
                self.before.add(own, self.addresses[index], binding.size)
            else:
                self.after.add(self.addresses[index], own, binding.size)
        return 0
