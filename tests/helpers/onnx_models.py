"""ONNX files for tests."""

import numpy as np
import onnx
from onnx import TensorProto


def write_onnx(shape, channels_last=False, softmax=False, input_type=TensorProto.FLOAT):
    """Write m.onnx, a linear layer on the mean colour, with external weights. Return those."""
    weight = np.random.default_rng(0).normal(0, 3, (3, 2)).astype(np.float32)
    make_node, make_value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    nodes = [
        make_node("Cast", ["x"], ["f"], to=TensorProto.FLOAT),
        make_node("ReduceMean", ["f"], ["m"], axes=[1, 2] if channels_last else [2, 3], keepdims=0),
        make_node("MatMul", ["m", "w"], ["z"]),
        make_node("Softmax" if softmax else "Identity", ["z"], ["y"]),
    ]
    inputs = [make_value("x", input_type, shape)]
    outputs = [make_value("y", TensorProto.FLOAT, [shape[0], 2])]
    initializers = [onnx.numpy_helper.from_array(weight, "w")]
    graph = onnx.helper.make_graph(nodes, "g", inputs, outputs, initializers)
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
    )
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return weight
