"""Programs as the tutorials of TensorFlow and Keras write them, with TensorFlow's own results."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from support.programs import Program


def _normal(*shape):
    return tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)


def _numpy(result):
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), result)


def sequential_cnn():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input(shape=(12, 12, 1)),
            layers.Conv2D(4, kernel_size=(3, 3), activation="relu"),
            layers.MaxPooling2D(pool_size=(2, 2)),
            layers.Conv2D(8, kernel_size=(3, 3), activation="relu"),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    images = _normal(4, 12, 12, 1)
    return Program(model, (images,), _numpy(model(images)))


def functional_transformer():
    keras.utils.set_random_seed(0)
    tokens = keras.Input(shape=(6,), dtype="int32")
    x = layers.Embedding(20, 8)(tokens)
    attended = layers.MultiHeadAttention(num_heads=2, key_dim=4)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization(epsilon=1e-6)(x + attended)
    x = layers.GlobalAveragePooling1D()(x)
    model = keras.Model(tokens, layers.Dense(2)(x))
    batch = np.random.default_rng(0).integers(0, 20, (3, 6), dtype=np.int32)
    return Program(model, (batch,), _numpy(model(batch)))


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = layers.Dense(16, activation="relu")
        self.norm = layers.BatchNormalization()
        self.head = layers.Dense(3)

    def call(self, x, training=False):
        x = self.hidden(x)
        x = self.norm(x, training=training)
        return self.head(x)


def subclassed_model():
    keras.utils.set_random_seed(0)
    model, x = Classifier(), _normal(8, 5)
    return Program(model, (x,), _numpy(model(x, training=True)), {"training": True})


def training_step():
    keras.utils.set_random_seed(0)
    model = Classifier()
    loss_object = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = keras.optimizers.Adam()
    accuracy = keras.metrics.SparseCategoricalAccuracy()

    @tf.function
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            predictions = model(images, training=True)
            loss = loss_object(labels, predictions)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        accuracy(labels, predictions)
        return loss

    args = _normal(8, 5), tf.constant([0, 1, 2, 0, 1, 2, 0, 1])
    train_step(*args)
    expected = loss_object(args[1], model(args[0], training=True))
    return Program(train_step, args, _numpy(expected))


def where():
    @tf.function(jit_compile=True)
    def positives(x):
        indices = tf.where(x > 0)
        values = tf.gather_nd(x, indices)
        return {"indices": indices, "values": values, "mean": tf.reduce_mean(values)}

    x = _normal(3, 4)
    return Program(positives, (x,), _numpy(positives.python_function(x)))


def while_loop():
    @tf.function
    def shrink(x):
        steps = 0
        while tf.reduce_sum(x) > 1:
            x = tf.tanh(x)
            steps += 1
        return x, steps

    x = tf.constant([0.9, 0.2, 0.5, 0.7, 0.4])
    return Program(shrink, (x,), _numpy(shrink(x)))


def lstm():
    keras.utils.set_random_seed(0)
    model = keras.Sequential()
    model.add(layers.Embedding(input_dim=30, output_dim=4))
    model.add(layers.LSTM(8))
    model.add(layers.Dense(3))
    batch = np.random.default_rng(0).integers(0, 30, (2, 5), dtype=np.int32)
    return Program(model, (batch,), _numpy(model(batch)))


PROGRAMS = {
    "keras_sequential_cnn": sequential_cnn,
    "keras_functional_transformer": functional_transformer,
    "keras_subclassed_model": subclassed_model,
    "keras_lstm": lstm,
    "tf_training_step": training_step,
    "tf_where": where,
    "tf_while_loop": while_loop,
}
