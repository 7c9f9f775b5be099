"""A model's `transform` as an ONNX graph."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from longaxis.dtypes import Host
from longaxis.model import affine
from longaxis.model.affine import AffineMap
from longaxis.tables.layout import Layout

try:
    from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    error.add_note("to_onnx needs the onnx extra of longaxis. Run `pip install onnx`.")
    raise

_OPSET = 13
"""It has every operator that is needed, and older runtimes read it too."""


def onnx_model(map: AffineMap, gains: Host | None, layout: Layout) -> ModelProto:
    """Cast, subtract the mean, multiply and cast back, in the types that `transform` uses."""
    with np.errstate(over="ignore"):
        steps = affine.steps(map, map.dtype, gains)
    operand = steps.matrix.dtype
    outer, inner = (helper.np_dtype_to_tensor_dtype(dtype) for dtype in (map.dtype, operand))
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def add(operator: str, result: str, constant: Host | None = None, **attributes: Any) -> None:
        """A node that takes the result of the one before it, and perhaps a constant."""
        inputs = [nodes[-1].output[0] if nodes else "X"]
        if constant is not None:
            inputs.append(f"{result}_constant")
            constants.append(numpy_helper.from_array(constant, inputs[-1]))
        nodes.append(helper.make_node(operator, inputs, [result], result, **attributes))

    # Columns that the model leaves out may hold anything, and NaN times 0 would be NaN.
    unused = [column for column in map.left_out if not steps.matrix[column].any()]
    used = np.delete(np.arange(map.width, dtype=np.int64), unused)
    if unused:
        add("Gather", "used", used, axis=1)
    if inner != outer:
        add("Cast", "widened", to=inner)
    mean, mean_low = steps.shifts(operand)
    add("Sub", "shifted", mean[used])
    add("Sub", "centred", mean_low[used])
    add("MatMul", "product", affine.rounded(steps.matrix[used], operand))
    if inner != outer:
        add("Cast", "narrowed", to=outer)
    nodes[-1].output[0] = "scores"

    rows = helper.make_tensor_value_info("X", outer, ["rows", map.width])
    scores = helper.make_tensor_value_info("scores", outer, ["rows", len(map.axes)])
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "PCA", [rows], [scores], constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="longaxis",
    )
    if layout.labelling == "names":
        helper.set_model_props(model, {"feature_names": json.dumps(layout.labels)})
    return model
