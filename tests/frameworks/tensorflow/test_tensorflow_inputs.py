"""TensorFlow's and Keras's tensors as the inputs of any module."""

import keras
import pytest
import tensorflow as tf

import hlo_lab as hl


def echo(element_type, value):
    text = f"HloModule m\nENTRY e {{ ROOT x = {element_type}[2] parameter(0) }}"
    return hl.run(text, [value], on="reference").outputs[0].tolist()


@pytest.mark.parametrize("make", [tf.identity, tf.Variable, keras.Variable])
@pytest.mark.parametrize(("element_type", "dtype"), [("f32", "float32"), ("bf16", "bfloat16")])
def test_a_tensor_or_a_variable_is_an_input(make, element_type, dtype):
    value = make(tf.constant([1.5, -2], dtype))
    assert echo(element_type, value) == [1.5, -2]
    with pytest.raises(hl.HloLabError, match=r'cast\(x, "float64"\)'):
        echo("f64", value)
