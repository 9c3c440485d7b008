"""Equal forms for the operators that TensorRT gets wrong. docs/operators.md lists them."""

from trtcy.graph.replacement import Rewrite
from trtcy.graph.rewrites import (
    attention,
    control_flow,
    convolution,
    elementwise,
    normalization,
    recurrent,
    reduction,
    resize,
)

REWRITES: dict[str, Rewrite] = {
    "Attention": attention.decomposable,
    "AveragePool": convolution.pool,
    "Clip": elementwise.clip,
    "ConvTranspose": convolution.conv_transpose,
    "GRU": recurrent.recurrent,
    "GlobalLpPool": reduction.global_lp_pool,
    "GroupNormalization": normalization.group_norm,
    "InstanceNormalization": normalization.instance_norm,
    "LSTM": recurrent.recurrent,
    "LogSoftmax": normalization.log_softmax,
    "Loop": control_flow.loop,
    "LpNormalization": normalization.lp_normalization,
    "LpPool": convolution.pool,
    "MatMul": attention.guard_after_product,
    "MaxPool": convolution.pool,
    "Mean": elementwise.mean,
    "Pad": convolution.pad,
    "Pow": elementwise.integer_power,
    "RNN": recurrent.recurrent,
    "ReduceL1": reduction.over_no_axes,
    "ReduceL2": reduction.over_no_axes,
    "ReduceLogSum": reduction.over_no_axes,
    "ReduceLogSumExp": reduction.log_sum_exp,
    "ReduceSumSquare": reduction.over_no_axes,
    "Resize": resize.resize,
    "RotaryEmbedding": attention.rotary_embedding,
    "Trilu": elementwise.trilu,
    "Upsample": resize.resize,
}
