"""Reads ONNX models, and rewrites them into forms that TensorRT computes rightly.

These modules import onnx and onnx-ir, which is slow, so the rest of trtcy imports them only when it
has to look into a model.
"""
