"""NumPy arrays of PyTorch's, TensorFlow's and Keras's tensors, with no import of any of them."""

import sys
from typing import Any

import numpy as np

from hlo_lab.values.dtypes import Array

_CLASSES = (
    ("torch", "Tensor"),
    ("tensorflow", "Tensor"),
    ("tensorflow", "Variable"),
    ("keras", "Variable"),
)


def is_tensor(value: object) -> bool:
    """Whether this is a tensor or a variable of PyTorch, TensorFlow or Keras."""
    return any(_is_a(value, package, name) for package, name in _CLASSES)


def to_numpy(value: Any) -> Array:
    """The data of a tensor on any device, or of any other array. It may share their memory.

    Raises `TypeError`, `ValueError` or `RuntimeError` if there is no data to be had.
    """
    if _is_a(value, "keras", "Variable"):
        value = value.value
    return _of_torch(value) if _is_a(value, "torch", "Tensor") else np.asarray(value)


def how_to_convert(value: object, dtype: np.dtype[Any]) -> str:
    """The call that gives an array or a tensor another type, in its own library."""
    if _is_a(value, "torch", "Tensor"):
        return f".to(torch.{dtype.name})"
    if is_tensor(value):
        cast = "keras.ops.cast" if _is_a(value, "keras", "Variable") else "tf.cast"
        return f'{cast}(x, "{dtype.name}")'
    return f".astype({'np' if hasattr(np, dtype.name) else 'ml_dtypes'}.{dtype.name})"


def _is_a(value: object, package: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def _of_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if tensor.device.type == "xla":
        # Reading a lazy tensor replaces its pending graph with the data, so a clone is read.
        tensor = tensor.clone()
    tensor = tensor.cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat16", "float8")):
        return np.asarray(tensor.numpy())
    import ml_dtypes

    bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
    return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))
