"""A context's bindings, kept in step with TensorRT's own record of them."""

cimport cython

from trtcy.abi._dims cimport to_shape
from trtcy.runtime._binding cimport new_binding

from trtcy.errors import LibraryError, ShapeError


@cython.final
cdef class Tensors:
    cdef Binding find(self, object name):
        return <Binding>self.bindings[self.core.position(name)]

    cdef int enter_profile(self, int profile) except -1:
        cdef Binding binding
        self.profile = profile
        for binding in self.bindings:
            binding.enter_profile(profile)
        for binding in self.bindings:
            if binding.has_shape and -1 in binding.tensor.shape:
                self.set_shape(binding, binding.shape())
        return 0

    cdef int set_shape(self, Binding binding, object shape) except -1:
        binding.has_shape = binding.is_fixed()
        binding.read_shape(shape)
        binding.has_shape = False
        self.native.setInputShape(binding.key, binding.dims)
        binding.has_shape = True
        return 0

    cdef int set_memory(self, Binding binding, object memory) except -1:
        """After a refusal the tensor is unbound, so that no later run uses the old memory."""
        self.release(binding)
        try:
            if memory is not None:
                binding.bind(memory)
            self.native.setTensorAddress(binding.key, binding.address)
        except BaseException:
            self.release(binding)
            self.native.setTensorAddress(binding.key, NULL)
            raise
        return 0

    cdef int set_scratch(self, object memory) except -1:
        """TensorRT is given it just before each run."""
        cdef Binding scratch = new_binding(self.core, -1)
        if memory is not None:
            scratch.bind(memory)
        self.release(self.scratch)
        self.scratch = scratch
        return 0

    cdef int release(self, Binding binding) except -1:
        if binding.used and binding.array is not None:
            self.queue.retire(binding.array, "device_memory" if binding.position < 0 else "arrays")
        binding.address = NULL
        binding.nbytes = 0
        binding.used = False
        binding.array = binding.pin = None
        return 0

    cdef list unspecified(self):
        """The inputs that lack a shape or, as shape tensors, their values."""
        cdef Binding binding
        return [
            binding
            for binding in self.bindings
            if binding.is_input
            and not (binding.has_shape and (binding.address or not binding.tensor.is_shape_tensor))
        ]

    cdef int infer(self) except -1:
        """Work out every shape, once no input is unspecified."""
        cdef Binding binding
        for binding in self.bindings:
            if binding.is_input and binding.tensor.is_shape_tensor:
                binding.check_values(binding.current())
            elif binding.on_host:
                binding.current()  # TensorRT may write to it now
        try:
            self.native.inferShapes()
        except LibraryError as error:
            raise ShapeError(f"the input shapes do not fit together: {error}") from None
        return 0

    cdef bint infer_if_specified(self) except -1:
        if self.unspecified():
            return False
        self.infer()
        return True

    cdef tuple shape(self, Binding binding, bint inferred):
        if binding.is_input:
            return binding.shape()
        if inferred:
            return self.core.output_shape(self.native, binding.position)
        return binding.tensor.shape

    cdef object io_info(self, Binding binding, bint inferred):
        strides = None
        if inferred and -1 not in self.shape(binding, True):
            strides = to_shape(self.native.getTensorStrides(binding.key))
        return self.core.io_info(binding.position, self.profile, strides)

    cdef int note_run(self) except -1:
        cdef Binding binding
        for binding in self.bindings:
            binding.used = True
        if self.scratch is not None:
            self.scratch.used = True
        return 0


cdef Tensors new_tensors(Core core, IExecutionContext native, Queue queue, bint user_managed):
    cdef Tensors tensors = Tensors.__new__(Tensors)
    tensors.native = native
    tensors.core = core
    tensors.queue = queue
    tensors.bindings = [new_binding(core, position) for position in range(len(core.tensors))]
    tensors.scratch = new_binding(core, -1) if user_managed else None
    tensors.enter_profile(0)
    return tensors
