"""What to do about each known cause, in the words of the user's framework."""

import re

from hlo_lab.ir.module import Module

_CURES = {
    "where": "Make the operand safe before the op, as well as choosing after it: "
    "`safe = {where}(ok, x, 1.0)`, and then `{where}(ok, f(safe), 0.0)`.",
    "sqrt(0)": "Keep the root away from 0: `{sqrt}(x + 1e-12)`, and for a norm "
    "`{sqrt}({sum}(x * x) + 1e-12)`. Or leave the root out, and use the square.",
    "pow(0)": "Keep the base away from 0: `(x + 1e-12) ** p`.",
    "zero norm": "Add an eps under the root: `x / {sqrt}({sum}(x * x) + 1e-12)`, or "
    "`(x - mean) / {sqrt}(variance + 1e-5)`.",
    "masked row": "Mask with a finite number, `{where}(mask, scores, {lowest})`, and set the rows "
    "that are all masked to 0 afterwards.",
    "infinite factor": "Choose instead of multiplying: `{where}(mask, scores, -{inf})`.",
    "mask by product": "Choose instead of multiplying: `{where}(mask, x, 0.0)`. Under a gradient, "
    "do that to the operand of the unsafe op too.",
    "narrow overflow": "Compute this step in float32, with `{to_f32}`, or use bfloat16, which has "
    "the range of float32.",
    "narrow gradient": "Lower the loss scale, if there is one. Otherwise compute this step in "
    "float32, with `{to_f32}`, or use bfloat16.",
    "eigenvalues": "Set the values apart, by adding a small diagonal with unequal elements, or "
    "leave the vectors out of the gradient.",
    "det": "Use `{slogdet}`, which gives the logarithm of the determinant.",
    "tanh": "Write log(1 - tanh(x) ** 2) as `2 * (math.log(2) - x - {softplus}(-2 * x))`, or "
    "add an eps to the difference.",
    "wrap": "Convert the integers to floats first: `{to_f32}`.",
    "empty extreme": "Replace it where there were no elements: `{where}(count > 0, x, 0.0)`.",
    "narrow underflow": "Compute this step in float32, with `{to_f32}`.",
    "eps": "Add an eps of at least 1e-4, or compute this step in float32, with `{to_f32}`.",
    "overflow": "Scale the operands down first, or work with their logarithms.",
    "underflow": "Scale the operands up first, or work with their logarithms.",
    "exp": "Use the stable form: `{softmax}`, `{logsumexp}`, `{softplus}` or `{sigmoid}`. "
    "Otherwise subtract the maximum before exp, or bound its argument.",
    "exp underflow": "Stay with logits: use `{log_softmax}`, `{log_sigmoid}`, `{logsumexp}` or "
    "`{softmax}`, which do not underflow.",
    "log(0)": "Keep the argument away from 0: `{log}({at_least_tiny})`.",
    "0 * log(0)": "Use `{xlogy}(x, y)`, which is 0 where x is 0. Under a gradient, use "
    "`x * {log}({where}(x == 0, 1.0, y))`.",
    "empty mask": "Divide by at least 1 where the sum is a count: `total / {at_least_one}`. For "
    "weights, add an eps to their sum.",
    "division": "Keep the divisor away from 0: add an eps to it, or use `{where}(y == 0, 1.0, y)`.",
    "variance": "Subtract the mean first: `{mean}((x - mean) ** 2)`, as `{var}` does.",
    "cancellation": "Clamp the difference first: `{at_least_tiny}`.",
    "negative": "Find out why the argument is negative. If it may be, clamp it: `{at_least_tiny}`.",
    "acos": "Clip the argument first: `{clip}(x, -1 + 1e-6, 1 - 1e-6)`.",
    "acosh": "Clip the argument first: `{clip}(x, 1 + 1e-6, {inf})`.",
    "negative base": "Clamp the base, `{at_least_tiny} ** p`, or keep its sign apart: "
    "`{sign}(x) * abs(x) ** p`.",
    "cholesky": "If the matrix is only just singular, add jitter: `a + 1e-4 * {eye}(n)`. Otherwise "
    "check how it is built.",
    "singular": "Regularise the matrix, `a + 1e-4 * {eye}(n)`, or use `{lstsq}`.",
    "index": "Correct the index. If it is padding, replace it first, `{where}(valid, index, 0)`, "
    'or pass `mode="clip"` or `fill_value=0`.',
    "divergence": "Take smaller steps, with a lower learning rate or time step, or bound what the "
    "loop carries, as by clipping gradients.",
    "mask in use": "Leave the masked elements out of the sum or the product, with "
    "`{where}(mask, x, 0.0)`, and check that no label points at one.",
    "infinite input": "Clean the input where it is made, or bound it first, with `{clip}`.",
    "input": "Clean the input where it is made, or replace its NaNs before any use: "
    "`{where}({isnan}(x), 0.0, x)`.",
}
_FRAMEWORKS = ("jax", "torch", "tensorflow")
_WORDS = {
    **{
        name: (f"jnp.{name}", f"torch.{name}", f"tf.{name}")
        for name in ("where", "sqrt", "sign", "eye")
    },
    "sum": ("jnp.sum", "torch.sum", "tf.reduce_sum"),
    "mean": ("jnp.mean", "torch.mean", "tf.reduce_mean"),
    "var": ("jnp.var", "torch.var", "tf.math.reduce_variance"),
    "log": ("jnp.log", "torch.log", "tf.math.log"),
    "isnan": ("jnp.isnan", "torch.isnan", "tf.math.is_nan"),
    "clip": ("jnp.clip", "torch.clamp", "tf.clip_by_value"),
    "inf": ("jnp.inf", "torch.inf", "np.inf"),
    "lowest": ("jnp.finfo(scores.dtype).min", "torch.finfo(scores.dtype).min", "scores.dtype.min"),
    "to_f32": ("x.astype(jnp.float32)", "x.float()", "tf.cast(x, tf.float32)"),
    "at_least_tiny": ("jnp.maximum(x, 1e-12)", "x.clamp(min=1e-12)", "tf.maximum(x, 1e-12)"),
    "at_least_one": ("jnp.maximum(count, 1)", "count.clamp(min=1)", "tf.maximum(count, 1)"),
    "softmax": ("jax.nn.softmax", "torch.softmax", "tf.nn.softmax"),
    "log_softmax": ("jax.nn.log_softmax", "torch.log_softmax", "tf.nn.log_softmax"),
    "logsumexp": ("jax.nn.logsumexp", "torch.logsumexp", "tf.reduce_logsumexp"),
    "softplus": ("jax.nn.softplus", "torch.nn.functional.softplus", "tf.nn.softplus"),
    "sigmoid": ("jax.nn.sigmoid", "torch.sigmoid", "tf.sigmoid"),
    "log_sigmoid": ("jax.nn.log_sigmoid", "torch.nn.functional.logsigmoid", "tf.math.log_sigmoid"),
    "xlogy": ("jax.scipy.special.xlogy", "torch.xlogy", "tf.math.xlogy"),
    "slogdet": ("jnp.linalg.slogdet", "torch.linalg.slogdet", "tf.linalg.slogdet"),
    "lstsq": ("jnp.linalg.lstsq", "torch.linalg.lstsq", "tf.linalg.lstsq"),
}
"""The spelling in each of `_FRAMEWORKS`."""
_SMALL_NUMBERS = {"f16": {"1e-12": "1e-4", "1e-6": "1e-3"}, "bf16": {"1e-6": "1e-2"}}
"""What takes the place of an eps, or of a step from 1, that a type would round away."""
_MODULE_NAMES = {
    "torch": re.compile(r"SyncTensorsGraph|IrToHlo"),
    "tensorflow": re.compile(r"a_inference|cluster_\d|__XlaMustCompile"),
}


def cure(cause: str, module: Module, element_type: str) -> str:
    """The advice for a cause. It is in JAX's words unless the module is another framework's."""
    made_by = type(module.binding).__module__.rpartition(".")[2]
    named = (
        x for x, name in _MODULE_NAMES.items() if made_by.startswith(x) or name.search(module.name)
    )
    column = _FRAMEWORKS.index(next(named, "jax"))
    advice = _CURES[cause].format_map({key: words[column] for key, words in _WORDS.items()})
    for usual, larger in _SMALL_NUMBERS.get(element_type, {}).items():
        advice = advice.replace(usual, larger)
    return advice
