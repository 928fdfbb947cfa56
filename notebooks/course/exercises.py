"""Checks the answers to the course's exercises. It is part of the course, and not of hlo-lab's API.

Each exercise is a function of the answer, and of what the lesson gives, that raises `Wrong`.
An answer that computes something is tried on one or two simple inputs, so that a mistake is easy to
follow, and then on random ones, so that it cannot be right by luck. The seed is fixed.
"""

import inspect
import math

import numpy as np

import hlo_lab as hl

BLANK = "___"
EXERCISES = {}
# A learner's loop may never end.
MAX_STEPS = 20_000
# The bound of the arrays in lesson 4, and what may lie past their real size.
BOUND = 6
PADDINGS = {0: "zeros", "random": "random numbers", np.nan: "NaN", np.inf: "inf", -np.inf: "-inf"}


class Wrong(Exception):
    """What is wrong with an answer, in words for the learner."""


class Unanswered(Exception):
    pass


def check(number, answer, *given):
    """Prints whether the answer is right, and if not, why. A wrong answer never raises."""
    if number not in EXERCISES:
        raise ValueError(f"There is no exercise {number!r}. There are: {', '.join(EXERCISES)}.")
    try:
        print(f"✓ {number} is right. {EXERCISES[number](answered(answer), *given)}")
    except Unanswered:
        print(f"○ {number} is not answered yet. Replace each ... or {BLANK}, and run the cell.")
    except (Wrong, hl.HloLabError) as error:
        print(f"✗ {number} is not right yet. {error}")
    except Exception as error:
        print(f"✗ {number} is not right yet. Trying it raised {type(error).__name__}: {error}")


def exercise(number):
    return lambda function: EXERCISES.setdefault(number, function)


def answered(answer):
    parts = answer if isinstance(answer, tuple | list) else [answer]
    if any(part is ... or (isinstance(part, str) and BLANK in part) for part in parts):
        raise Unanswered
    return answer


def require(holds, message):
    if not holds:
        raise Wrong(message)


def call(function, *arguments):
    require(callable(function), f"The answer should be a function, and is {function!r}.")
    result = answered(function(*arguments))
    require(result is not None, "Your function returns nothing.")
    return result


def built(function, *shapes):
    """The module that a function of a builder and its parameters makes."""
    b = hl.Builder("answer")
    names = list(inspect.signature(function).parameters)[1:]
    parameters = [b.parameter(shape, name=name) for shape, name in zip(shapes, names, strict=True)]
    return b.build(call(function, b, *parameters))


def result_of(module, *inputs, padding=0):
    interpreter = hl.Reference(max_steps=MAX_STEPS, padding=padding)
    outputs = hl.run(module, list(inputs), on=interpreter).outputs
    require(len(outputs) == 1, f"It should give one array, and gives {len(outputs)}.")
    return outputs[0]


def same(found, expected):
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 1e-4, 1e-5)


def brief(value):
    return " ".join(np.array2string(np.asarray(value), precision=3, separator=", ").split())


def compare(inputs, found, expected, hint):
    """Raises `Wrong` with the inputs and both results, unless the results are the same."""
    if np.shape(found) != np.shape(expected):
        hint = f"Its shape is {np.shape(found)}, and should be {np.shape(expected)}."
    require(
        same(found, expected),
        f"For {' and '.join(map(brief, inputs))} it gives {brief(found)},\n"
        f"and should give {brief(expected)}.\n{hint}",
    )


def agrees(module, function, cases, hint):
    """Runs the module on each list of inputs, beside a NumPy function."""
    for inputs in cases:
        compare(inputs, result_of(module, *inputs), function(*map(np.asarray, inputs)), hint)
    return "It agrees with NumPy on every input that was tried."


def agrees_with_any_padding(run, function, arrays, hint):
    """Calls `run(x, padding)` on each array with each padding, beside a NumPy function of `x`."""
    for padding, words in PADDINGS.items():
        if padding != 0:
            hint = f"That is with {words} past the real size. No padding may reach the result."
        for x in arrays:
            compare([x], run(x, padding), function(x), hint)
    return "It agrees with NumPy at every size, whatever the padding holds."


def count(module, opcode):
    return sum(instruction.opcode == opcode for instruction in module.instructions)


def random_inputs(*shapes, scales=(1, 1000)):
    """Lists with a random array of each shape: of both signs, all negative and all positive."""
    generator = np.random.default_rng([0, *np.hstack(shapes)])
    return [
        [(generator.uniform(low, high, shape) * scale).astype(np.float32) for shape in shapes]
        for scale in scales
        for low, high in [(-9, 9), (-9, 9), (-9, 9), (-9, -2), (2, 9)]
    ]


def arrays_of_every_size(scales=(1, 1000)):
    """Simple arrays, some with real zeros, and then random ones of each size up to the bound."""
    simple = list(map(np.float32, [[4, 1], [-3, -2, -7], [4, 0, 2], [-5, 0]]))
    sizes = range(1, BOUND + 1)
    return simple + [x for size in sizes for [x] in random_inputs(size, scales=scales)]


@exercise("1.1")
def predict_a_result(answer, module, inputs):
    expected = result_of(module, *inputs)
    require(np.shape(answer) == expected.shape, f"The root's shape is {module.entry.root.shape}.")
    require(
        np.array_equal(answer, expected),
        "Work out `spread` first: with dimensions={0}, the first weight fills the first row. "
        "Then see which dimension the reduce removes, and what `larger` does.",
    )
    return "Running the module gives the same."


@exercise("1.2")
def translate_to_numpy(answer, module):
    simple = np.float32([[3, -4, 0], [1, 2, -2]])
    for [x] in [[simple], *random_inputs((2, 3), scales=(1, 1e-6, 1000))]:
        found, expected = call(answer, x.copy()), result_of(module, x)
        require(
            same(found, expected),
            f"For {brief(x)} yours gives {brief(found)},\nand the module {brief(expected)}.\n"
            "hl.trace(mystery, [x])['name'] has the value of any step.",
        )
    return "Your function agrees with the module."


@exercise("1.3")
def write_a_mean(answer):
    cases = [[[[1, 2, 3], [10, 20, 60]]], *random_inputs((2, 3))]
    return agrees(answer, lambda x: x.mean(axis=1), cases, "Add up each row's three elements.")


@exercise("2.1")
def scale_rows(answer):
    cases = [[np.ones((3, 3), np.float32), [1, 2, 3]], *random_inputs((3, 3), 3)]
    hint = "The dimension of `factors` has to become dimension 0, the one that numbers the rows."
    return agrees(built(answer, "f32[3,3]", "f32[3]"), lambda x, f: x * f[:, None], cases, hint)


@exercise("2.2")
def split_heads(answer):
    def heads(x):
        return np.stack([x[:, :2], x[:, 2:]])

    cases = [[np.arange(12, dtype=np.float32).reshape(3, 4)], *random_inputs((3, 4))]
    hint = "A reshape keeps the order of elements. Split the last dimension, and then move a part."
    return agrees(built(answer, "f32[3,4]"), heads, cases, hint)


@exercise("2.3")
def choose_a_layout(answer):
    require(isinstance(answer, str), 'Give the shape as text, such as "f32[2,2,3]{2,1,0}".')
    image = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    text = f"""x = f32[2,2,3]{{2,1,0}} parameter(0)
               laid_out = {answer} copy(x)
               ROOT memory = f32[12]{{0}} bitcast(laid_out)"""
    found, expected = result_of(text, image), image.transpose(2, 0, 1).ravel()
    require(
        same(found, expected),
        f"With the elements numbered in NumPy's order, memory holds {brief(found)},\nand should "
        f"hold {brief(expected)}.\nList the dimension that changes fastest first.",
    )
    return "A bitcast finds the three planes one after another."


@exercise("3.1")
def normalise_safely(answer):
    def shares(x):
        return x / x.sum() if x.sum() else x

    module, cases = built(answer, "f32[3]"), [[[1, 1, 2]], [[0, 0, 0]], [[-1, -3, 0]], [[1, -1, 0]]]
    cases += random_inputs(3, scales=(1, 1000, 1e-20))
    cases += [[np.float32([a, b, -a - b])] for [[a, b]] in np.round(random_inputs(2))]
    agrees(module, shares, cases, "Divide unless the sum is exactly 0.")
    findings = hl.trace(module, [[0, 0, 0]]).findings
    require(
        not any(finding.code == "trace.nan" for finding in findings),
        "The result is right, but for zeros a NaN is made on the way. A select runs both sides.",
    )
    return "The results are right, and no NaN is made on the way."


@exercise("3.2")
def greatest_common_divisor(answer):
    cases = [[12, 18], [35, 14], [17, 5], [9, 0], [0, 9], [7, 7]]
    factors = np.random.default_rng(0).integers(1, 60, (20, 3)).tolist()
    cases += [[common * m, common * n] for common, m, n in factors]
    cases += [[1_836_311_903, 1_134_903_170]]  # Fibonacci's numbers take the most iterations.
    hint = (
        "Loop until n is 0. The loop gives its whole last state: which part of that is the answer?"
    )
    return agrees(built(answer, "s32[]", "s32[]"), math.gcd, cases, hint)


@exercise("3.3")
def running_maximum(answer):
    module, cases = built(answer, "f32[5]"), [[[1, 3, 2, 5, 4]], [[-4, -5, -2, -3, -1]]]
    cases += [[[1, 2, 3, 4, 5]], [[5, 4, 3, 2, 1]], *random_inputs(5, scales=(1, 1000, 1e37))]
    hint = (
        "Check the first and the last iteration: an index that is out of range is clamped "
        "silently. A starting value has to be below every input."
    )
    require(count(module, "while"), "Use b.while_, so that the module does not grow with x.")
    return agrees(module, np.maximum.accumulate, cases, hint)


@exercise("4.1")
def dynamic_mean(answer):
    module = built(answer, f"f32[<={BOUND}]")

    def run(x, padding):
        return result_of(module, x, padding=padding)

    hint = "Divide the sum by the real size, and do both in f32: integers drop the fraction."
    return agrees_with_any_padding(run, np.mean, arrays_of_every_size(), hint)


@exercise("4.2")
def last_element(answer):
    module = built(answer, f"f32[<={BOUND}]")

    def run(x, padding):
        return result_of(module, x, padding=padding)

    hint = "Compute the index from the real size. A negative one does not count from the end."
    return agrees_with_any_padding(run, lambda x: x[-1], arrays_of_every_size(), hint)


@exercise("4.3")
def masked_maximum(answer):
    module, generator = built(answer, f"f32[{BOUND}]", "s32[]"), np.random.default_rng(0)
    require(not module.is_dynamic, "Use a mask, and keep every shape static.")

    def run(x, padding):
        padded = generator.normal(0, 100, BOUND) if padding == "random" else np.full(BOUND, padding)
        return result_of(module, np.float32([*x, *padded[len(x) :]]), len(x))

    hint = (
        "Those are the first n elements, and zeros follow. Replace each element from n on by a "
        "value that can never be the largest, and start the reduce from that value too."
    )
    return agrees_with_any_padding(run, np.max, arrays_of_every_size(scales=(1, 1e37)), hint)


@exercise("5.1")
def find_the_pass(answer, passes):
    changed = sorted({snapshot.name for snapshot in passes.changed})
    require(answer in changed, f"These changed the module: {', '.join(changed)}.")
    require(
        any(
            count(snapshot.diff.before, "sine") > count(snapshot.module, "sine")
            for snapshot in passes.changed
            if snapshot.name == answer
        ),
        f"{answer} removes no sine. It does this:\n{passes[answer].diff}",
    )
    return "It stands for common subexpression elimination."


@exercise("5.2")
def keep_the_division(answer, module):
    require(isinstance(answer, hl.Xla), "Give an hl.Xla(...).")
    optimised = hl.passes(module, on=answer)[-1].module
    require(count(optimised, "divide"), "The divide is still gone. Which pass replaced it?")
    require(
        any(count(body, "divide") and count(body, "maximum") for body in fused(optimised)),
        "The divide is there, but no longer fused with the maximum. Disable less.",
    )
    comparison = hl.compare(module, on=["reference", answer])
    require(not comparison.is_alarm, f"On random inputs, that backend is wrong:\n{comparison}")
    return "The divide is there, inside the fusion."


def fused(module):
    return [body for body in module.computations.values() if body.name != module.entry.name]


@exercise("5.3")
def do_less_work(answer, original):
    for inputs in random_inputs((64, 64), (64, 64), 64, scales=[0.1]):
        found, expected = call(answer, *map(np.copy, inputs)), original(*map(np.float64, inputs))
        require(
            np.shape(found) == expected.shape and np.allclose(found, expected, 1e-4, 1e-3),
            "On random inputs, its result differs from NumPy's for a @ b @ v. Matrices do not "
            "commute: move the brackets, and keep the order.",
        )
    after, before = (hl.cost(hl.load(f, args=inputs)).flops for f in (answer, original))
    require(after * 10 < before, f"It takes {after:,} FLOPs, of {before:,}. Avoid matrix × matrix.")
    return f"It takes {after:,} FLOPs, down from {before:,}."


@exercise("6.1")
def average_in_pairs(answer):
    simple = np.float32([[1, 2], [3, 4], [10, 20], [30, 60]])
    for [values] in [[simple], *random_inputs((4, 2))]:
        run = hl.run(answer, [hl.PerDevice(list(values))], on=hl.Reference(max_steps=MAX_STEPS))
        found = [outputs[0] for outputs in run.per_device]
        expected = values.reshape(2, 2, 2).mean(axis=1).repeat(2, axis=0)
        require(
            same(found, expected),
            f"The devices start with {brief(values)} and end with {brief(found)}.\n"
            f"They should end with {brief(expected)}.",
        )
    return "Each pair holds its own mean."


@exercise("6.2")
def shape_of_a_shard(answer):
    require(np.shape(answer) == (2,), "Give two numbers: rows and columns.")
    require(
        tuple(answer) == (12 // 2, 8 // 4),
        "devices=[2,4] gives the number of pieces along each dimension, and not their size.",
    )
    return "Eight such shards make up the array."


@exercise("6.3")
def shard_two_layers(answer, partitioned):
    require(isinstance(answer, tuple | list) and len(answer) == 2, "Give a spec for each weight.")
    module = partitioned(*answer)
    weights = [parameter.shape for parameter in module.entry.parameters[1:]]
    require(
        all(math.prod(shape.dimensions) == 8 * 16 // 4 for shape in weights),
        f"Each device should hold a quarter of each weight, and has {weights[0]} and {weights[1]}.",
    )
    talk = ("all-", "collective-", "reduce-scatter")
    found = [op.opcode for op in module.instructions if op.opcode.startswith(talk)]
    require(
        found == ["all-reduce"],
        f"That needs: {', '.join(found)}. Split the dimension of 16, which the two layers share.",
    )
    return "One all-reduce serves both layers."
