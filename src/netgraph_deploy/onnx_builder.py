"""A thin builder of ONNX graphs, with operator overloading for arithmetic."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

BOOL, FLOAT, INT32, INT64 = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
UINT32 = TensorProto.UINT32
END = 2**31 - 1  # a Slice end beyond any size, within TensorRT's int32 range

# The newest that ONNX Runtime 1.18 accepts.
_IR_VERSION = 9
_OPSETS = {"": 20, "ai.onnx.ml": 3, "com.microsoft": 1}
_MAX_SMALL_CONSTANT_SIZE = 4096

Dims = Sequence[int | str]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. Indexing gathers along the first axis."""

    builder: "Builder"
    name: str

    def __add__(self, other: object) -> "Value":
        return self.builder.Add(self, other)

    def __sub__(self, other: object) -> "Value":
        return self.builder.Sub(self, other)

    def __mul__(self, other: object) -> "Value":
        return self.builder.Mul(self, other)

    def __floordiv__(self, other: object) -> "Value":
        return self.builder.Div(self, other)

    def __mod__(self, other: object) -> "Value":
        return self.builder.Mod(self, other)

    def __matmul__(self, other: object) -> "Value":
        return self.builder.MatMul(self, other)

    def __getitem__(self, index: object) -> "Value":
        return self.builder.Gather(self, index)

    def cast(self, to: int) -> "Value":
        return self.builder.Cast(self, to=to)

    def take(self, index: object) -> "Value":
        return self.builder.take(self, index)

    def reshape(self, *shape: int) -> "Value":
        return self.builder.Reshape(self, list(shape))

    def transpose(self, *perm: int) -> "Value":
        return self.builder.Transpose(self, perm=perm)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.builder.Unsqueeze(self, list(axes))

    def slice(self, start: int, end: int = END, axis: int = 0) -> "Value":
        return self.builder.Slice(self, [start], [end], [axis])


@dataclass
class _Frame:
    """The main graph, or the body of a Loop or If."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    constants: dict[object, Value] = field(default_factory=dict)


def _describe_value(value: Value, dtype: int, dims: Dims | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, dtype, dims)


def _list_leaves(record: object) -> list[object]:
    """The items of nested tuples, without None."""
    if isinstance(record, tuple):
        return [leaf for item in record for leaf in _list_leaves(item)]
    return [] if record is None else [record]


def _replace_leaves(record: object, leaves: Iterator[Value]) -> object:
    if isinstance(record, tuple):
        return getattr(record, "_make", tuple)(_replace_leaves(item, leaves) for item in record)
    return None if record is None else next(leaves)


class Builder:
    """Collects nodes: `builder.Softmax(x, axis=-1)` adds one. Python numbers and arrays become constants."""

    def __init__(self) -> None:
        self._frames = [_Frame()]
        self._path: list[str] = []
        self._name_counts: Counter[str] = Counter()
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._domains = {""}
        self._initializer_names: set[str] = set()

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.add_node(op_type, inputs, **attributes)[0]

    def _create_value(self, stem: str) -> Value:
        path = "/".join([*self._path, stem])
        self._name_counts[path] += 1
        return Value(self, f"{path}_{self._name_counts[path]}")

    @contextmanager
    def enter_scope(self, name: str) -> Iterator[None]:
        """Prefix the names created inside, as a profile shows them. A leading slash replaces the enclosing scopes."""
        enclosing = self._path
        self._path = [name[1:]] if name.startswith("/") else [*enclosing, name]
        yield
        self._path = enclosing

    def add_constant(self, data: object) -> Value:
        """An initializer. Python's floats become float32 and its ints int64."""
        if isinstance(data, Value):
            return data
        array = np.asarray(data)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        elif array.dtype.kind == "i" and not isinstance(data, np.ndarray | np.generic):
            array = array.astype(np.int64)
        is_small = array.size <= _MAX_SMALL_CONSTANT_SIZE
        # ONNX Runtime frees a main graph's weights once it has packed them, but keeps two copies of a body's.
        frame = self._frames[-1 if is_small else 0]
        key = (array.dtype, array.shape, array.tobytes()) if is_small else object()
        if key not in frame.constants:
            frame.constants[key] = value = self._create_value("constant")
            frame.initializers.append(numpy_helper.from_array(array, value.name))
        return frame.constants[key]

    def add_initializer(self, name: str, array: NDArray[Any]) -> Value:
        """An initializer with exactly this name, which the sibling branches of an If may share.

        ONNX Runtime packs a weight only for its own graph and that graph's bodies, so it lies one level above its use.
        """
        if name not in self._initializer_names:
            self._initializer_names.add(name)
            self._frames[max(0, len(self._frames) - 2)].initializers.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def take(self, vector: object, index: object) -> Value:
        """`vector[index]` for two vectors. ONNX Runtime's Gather copies one element at a time, and is slower."""
        return self.GatherElements(vector, index)

    def find_indices(self, mask: Value) -> Value:
        """The indices of a vector's non-zero elements."""
        return self.NonZero(mask).reshape(-1)

    def split(self, tensor: Value, sizes: int | Sequence[int], axis: int = 0) -> list[Value]:
        """That many equal parts, or parts of those sizes."""
        if isinstance(sizes, int):
            return self.add_node("Split", [tensor], sizes, axis=axis, num_outputs=sizes)
        return self.add_node("Split", [tensor, list(sizes)], len(sizes), axis=axis)

    def add_node(
        self, op_type: str, inputs: Sequence[object], output_count: int = 1, domain: str = "", **attributes: Any
    ) -> list[Value]:
        """Add a node. None is an omitted optional input."""
        names = ["" if item is None else self.add_constant(item).name for item in inputs]
        results = [self._create_value(op_type) for _ in range(output_count)]
        self._domains.add(domain)
        self._frames[-1].nodes.append(
            helper.make_node(op_type, names, [r.name for r in results], results[0].name, domain=domain, **attributes)
        )
        return results

    def add_input(self, name: str, dtype: int, dims: Dims, default: NDArray[Any] | None = None) -> Value:
        """A graph input, which a default makes optional."""
        value = Value(self, name)
        self._inputs.append(_describe_value(value, dtype, dims))
        if default is not None:
            self.add_initializer(name, default)
        return value

    def add_output(self, name: str, value: Value, dtype: int, dims: Dims) -> None:
        """A graph output."""
        self._frames[0].nodes.append(helper.make_node("Identity", [value.name], [name], name))
        self._outputs.append(_describe_value(Value(self, name), dtype, dims))

    def _build_subgraph[Record](
        self, inputs: list[onnx.ValueInfoProto], build: Callable[[], Record]
    ) -> tuple[onnx.GraphProto, Record]:
        self._frames.append(frame := _Frame())
        record, names = build(), list[str]()
        produced = {name for node in frame.nodes for name in node.output} | {value.name for value in inputs}
        for leaf in map(self.add_constant, _list_leaves(record)):
            names.append(leaf.name if leaf.name in produced - set(names) else self.Identity(leaf).name)
        self._frames.pop()
        outputs = list(map(helper.make_empty_tensor_value_info, names))
        name = self._create_value("body").name
        return helper.make_graph(frame.nodes, name, inputs, outputs, frame.initializers), record

    def add_loop(
        self,
        iteration_count: object,
        start: Value,
        dtype: int,
        body: Callable[[Value, Value], Value | tuple[Value, Value]],
        condition: object = np.True_,
    ) -> Value:
        """If `condition` holds, apply `body(iteration, carried)` repeatedly, or until it returns (false, carried)."""
        iteration, is_running, carried = map(self._create_value, ("iteration", "condition", "carried"))

        def build() -> tuple[Value, Value]:
            result = body(iteration, carried)
            return result if isinstance(result, tuple) else (is_running, result)

        inputs = [
            _describe_value(iteration, INT64, []),
            _describe_value(is_running, BOOL, []),
            _describe_value(carried, dtype),
        ]
        return self.Loop(iteration_count, condition, start, body=self._build_subgraph(inputs, build)[0])

    def add_if[Record](self, condition: Value, then: Callable[[], Record], otherwise: Callable[[], object]) -> Record:
        """One of two records: a value, or nested tuples of values and None. `otherwise` may return constants."""
        (then_branch, record), (else_branch, _) = (self._build_subgraph([], branch) for branch in (then, otherwise))
        assert len(then_branch.output) == len(else_branch.output)
        branches = {"then_branch": then_branch, "else_branch": else_branch}
        outputs = self.add_node("If", [condition], len(then_branch.output), "", **branches)
        return cast(Record, _replace_leaves(record, iter(outputs)))

    def build_model(self, name: str) -> onnx.ModelProto:
        """Everything built so far."""
        frame = self._frames[0]
        graph = helper.make_graph(frame.nodes, name, self._inputs, self._outputs, frame.initializers)
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(self._domains)]
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets, producer_name="netgraph-deploy")
