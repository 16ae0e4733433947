import array

import ml_dtypes
import numpy as np
import pytest

from netgraph_deploy import StateError
from netgraph_deploy.schema.arrays import to_int32_array

ITEMS = [0, -5, 2**31 - 1, -(2**31), 1947300738]
CONVERSIONS = {
    "list": list,
    "tuple": tuple,
    "int64": np.array,
    "float64": lambda items: np.array(items, float),
    "floats": lambda items: list(map(float, items)),
    "scalars": lambda items: list(np.array(items)),
    "object": lambda items: np.array(items, object),
    "big-endian": lambda items: np.array(items, ">i4"),
    "strided": lambda items: np.array(items, np.int32).repeat(2)[::2],
    "array.array": lambda items: array.array("i", items),
    "memoryview": lambda items: memoryview(array.array("q", items)),
    "tensor": lambda items: pytest.importorskip("torch").tensor(items),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_integers_of_any_container_are_converted_exactly(name):
    actual = to_int32_array("indices", CONVERSIONS[name](ITEMS))
    assert (actual.tolist(), actual.dtype, actual.flags.c_contiguous) == (ITEMS, np.int32, True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint64, np.float16, np.float32])
def test_small_integers_of_any_dtype_are_accepted(dtype):
    assert to_int32_array("values", np.array([0, 7, 100], dtype)).tolist() == [0, 7, 100]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (np.array([1, 1947300738], np.float32), r"\[1\] is the float32 .* rounds integers"),
        (list(np.array([1, 2**24 + 1], np.float32)), r"\[1\] is the float32"),
        (np.array([1, 2049], np.float16), r"\[1\] is the float16"),
        (np.array([1947300738], ml_dtypes.bfloat16), "not a 32-bit integer"),
        (np.array([0, 2**31]), r"\[1\] is 2147483648"),
        (np.array([2**32 - 1], np.uint32), "not a 32-bit integer"),
        (np.array([2**64 - 1], np.uint64), "not a 32-bit integer"),
        ([1, 2.5], r"\[1\] is 2.5"),
        (np.array([np.nan]), "not a 32-bit integer"),
        (np.array([True, False]), "booleans"),
        ([True, False], "booleans"),
        (np.zeros((2, 2), np.int32), "one-dimensional"),
        (b"\0\0\0\0", "not bytes"),
        (bytearray(4), "not bytearray"),
        ({1, 2}, "not set"),
    ],
)
def test_lossy_conversion_is_rejected(items, cause):
    with pytest.raises(StateError, match=f"indices.*{cause}"):
        to_int32_array("indices", items)


def test_float32_tensors_and_tensors_outside_host_memory_are_rejected():
    torch = pytest.importorskip("torch")
    with pytest.raises(StateError, match="rounds integers"):
        to_int32_array("indices", torch.tensor([1947300738.0]))
    with pytest.raises(StateError, match="cannot be viewed"):
        to_int32_array("indices", torch.zeros(2, dtype=torch.int32, device="meta"))
