"""What a learner might answer to each exercise of the course, beside the lesson's own solution.

An answer is a function's body, a value, or a part of the solution with its replacement. A wrong one
comes with words that the reply has to have.
"""

SIZE = "b.get_dimension_size(x, 0)"
NOT_ZERO = "b.convert(x != 0, 'f32')"
FLOAT_SIZE = f'b.convert({SIZE}, "f32")'
AT_BOUND = "b.set_dimension_size(x, 6, 0)"
SUM = 'total = b.reduce(x, 0, "add", [0])\n'


def total(value):
    return f'b.reduce({value}, 0, "add", [0])'


def largest(value, start="-np.inf"):
    return f'b.reduce({value}, {start}, "maximum", [0])'


def masked(filling, test="<"):
    return f"b.select(b.iota(6) {test} n, x, {filling})"


def carrying_the_best(start):
    return f"""
        def body(i, best, y):
            best = b.maximum(best, y[i])
            return i + 1, best, b.dynamic_update_slice(y, b.reshape(best, (1,)), [i])
        return b.while_(lambda i, best, y: i < 5, body, (0, {start}, x))[2]"""


RIGHT = {
    "1.1": ["(12, 10)", "np.array([12.0, 10.0])"],
    "1.2": [
        "return x / np.linalg.norm(x, axis=1)[:, None]",
        "return np.array([row * (row @ row) ** -0.5 for row in x])",
    ],
    "1.3": [
        ("broadcast(n), dimensions={}", "constant({3, 3})"),
        ("sums = f32[2]", "sums = f32[2]{0}"),
    ],
    "2.1": ["return x * factors[:, None]", "return (x.T * factors).T"],
    "2.2": [
        "return b.concatenate([x[None, :, :2], x[None, :, 2:]], 0)",
        "return b.transpose(b.reshape(x.T, (2, 2, 3)), [0, 2, 1])",
    ],
    "2.3": ['"f32[2, 2, 3]{1, 0, 2}"'],
    "3.1": [
        SUM + "return x / b.select(total != 0, total, 1)",
        SUM + 'return x * (1 / (total + b.convert(total == 0, "f32")))',
    ],
    "3.2": [
        "return b.while_(lambda m, n: n > 0, lambda m, n: (n, m - m / n * n), (m, n))[0]",
        "return b.while_(lambda m, n: m != 0, lambda m, n: (n % m, m), (m, n))[1]",
    ],
    "3.3": [carrying_the_best("-np.inf"), carrying_the_best("x[0]"), ("(1, x)", "(0, x)")],
    "4.1": [
        f"return {total(f'x / {FLOAT_SIZE}')}",
        f"return {total('x')} / {total('x * 0 + 1')}",
        f"return {total(f'b.select(b.iota(6) < {SIZE}, {AT_BOUND}, 0)')} / {FLOAT_SIZE}",
    ],
    "4.2": [
        "return b.reverse(x, [0])[0]",
        f"return b.reshape(b.dynamic_slice(x, [{SIZE} - 1], [1]), ())",
        f"return {total(f'b.select(b.iota(6) == {SIZE} - 1, {AT_BOUND}, 0)')}",
    ],
    "4.3": [
        f"return {largest(masked('x[0]'))}",
        f"return {largest(masked('float(np.finfo(np.float32).min)'))}",
        """
        def body(n, x, best):
            return n - 1, x, b.maximum(best, x[n - 1])
        return b.while_(lambda n, x, best: n > 0, body, (n, x, x[0]))[2]""",
    ],
    "5.1": ['twice["cse"].name'],
    "5.2": [
        'hl.Xla(disable_passes=["algsimp", "cse"])',
        'hl.Xla(options={"xla_disable_hlo_passes": "algsimp"})',
    ],
    "5.3": ["return (v @ b.T) @ a.T", "return jnp.linalg.multi_dot([a, b, v])"],
    "6.1": [("{{0,1},{2,3}}", "{{3,2},{1,0}}"), ("{{0,1},{2,3}}", "[2,2]<=[4]")],
    "6.2": ["[6, 2]", "np.array([12, 8]) / [2, 4]"],
    "6.3": ["[COLUMNS, ROWS]", "P(None, *mesh.axis_names), P(*mesh.axis_names)"],
}
WRONG = {
    "1.1": [
        ("[8, 15]", "first row"),
        ("[10, 12]", "which dimension"),
        ("[14, 16]", "what `larger` does"),
        ("12", "shape is s32[2]"),
    ],
    "1.2": [
        (("axis=1", "axis=0"), "yours gives"),
        (("return ", ""), "returns nothing"),
        ("return x / np.linalg.norm(x)", "yours gives"),
        ("return x / np.abs(x).sum(1, keepdims=True)", "yours gives"),
        ("return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)", "yours gives"),
        ("return x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-6)", "yours gives"),
        ("return x / [[5], [3]]", "yours gives"),
    ],
    "1.3": [
        (("constant(3)", "constant(2)"), "should give [ 2., 30.]"),
        (("constant(3)", "constant(6)"), "three elements"),
        (("constant(0)", "constant(1)"), "should give"),
        (("dimensions={1}", "dimensions={0}"), "operands give f32[3]"),
        (("divide(sums, ns)", "constant({2, 30})"), "should give"),
    ],
    "2.1": [
        (("[0]", "[1]"), "numbers the rows"),
        (("factors, (", "factor, ("), "NameError"),
        ("return x * factors", "numbers the rows"),
        ("return x.T * factors[:, None]", "should give"),
        ("return b.broadcast(factors, (3, 3), [0])", "should give"),
        ("return x @ factors", "Its shape is (3,), and should be (3, 3)"),
    ],
    "2.2": [
        ("return b.reshape(x, (2, 3, 2))", "keeps the order"),
        ("return b.reshape(x, (3, 2, 2))", "should be (2, 3, 2)"),
        (("[1, 0, 2]", "[2, 0, 1]"), "keeps the order"),
        ("return b.reshape(x.T, (2, 3, 2))", "keeps the order"),
        (("(x, (3", "(abs(x), (3"), "should give"),
    ],
    "2.3": [
        (("1,0,2", "2,0,1"), "fastest first"),
        (("1,0,2", "0,1,2"), "fastest first"),
        (("1,0,2", "2,1,0"), "fastest first"),
        (("1,0,2", "1,0"), "layout"),
        ("(1, 0, 2)", "as text"),
    ],
    "3.1": [
        (("total != 0", "total > 0"), "exactly 0"),
        (("total != 0", "abs(total) > 1e-6"), "exactly 0"),
        (("total: x, (x", "total: x * 0, (x"), "should give"),
        (SUM + "return b.select(total != 0, x / total, x)", "a NaN is made"),
        (SUM + "return x / (total + 1e-9)", "exactly 0"),
        (SUM + "return x / b.maximum(total, 1)", "exactly 0"),
        (SUM + "return x / b.select(abs(total) < 1, 1, total)", "exactly 0"),
    ],
    "3.2": [
        (("return m", "return n"), "which part"),
        (("(n, m % n)", "(m, n)"), "20,000"),
        (("n != 0", "n > 1"), "until n is 0"),
        (("n != 0", "m % n != 0"), "should give"),
        ("return b.minimum(m, n)", "should give"),
        (
            """
            for _ in range(10):
                m, n = b.select(n != 0, n, m), b.select(n != 0, m % n, n)
            return m""",
            "until n is 0",
        ),
    ],
    "3.3": [
        (("i < 5", "i < 4"), "last iteration"),
        (("(1, x)", "(2, x)"), "first"),
        (("[i - 1]", "[i + 1]"), "should give"),
        (("(y, [i - 1]", "(x, [i - 1]"), "sees only its own values"),
        (("return b.while_", "return x  #"), "Use b.while_"),
        (carrying_the_best("0.0"), "below every input"),
        (carrying_the_best("-1e9"), "below every input"),
    ],
    "4.1": [
        (f"return {total('x')} / 6", "real size"),
        (f"return {total(AT_BOUND)} / {FLOAT_SIZE}", "No padding may reach"),
        (f"return sum(x[b.constant(i)] for i in range(6)) / {FLOAT_SIZE}", "No padding may reach"),
        (
            f"mask = b.convert(b.iota(6) < {SIZE}, 'f32')\nreturn {total(f'{AT_BOUND} * mask')} / {FLOAT_SIZE}",
            "with NaN past the real size",
        ),
        (f"return b.convert({total('x')}, 's32') / {SIZE}", "integers drop"),
        (f"return b.convert(b.convert({total('x')}, 's32') / {SIZE}, 'f32')", "integers drop"),
        (f"x = b.floor(x)\nreturn {total('x')} / {FLOAT_SIZE}", "integers drop"),
        (f"return {total('abs(x)')} / {FLOAT_SIZE}", "should give"),
        (f"return {total('x')} / {total(NOT_ZERO)}", "should give 2."),
    ],
    "4.2": [
        ((" - 1", ""), "real size"),
        ((" - 1", " - 2"), "real size"),
        (f"return {largest('x')}", "should give 1."),
        ('return b.reduce(x, np.inf, "minimum", [0])', "should give"),
        ("return x[b.constant(5)]", "real size"),
        (f"return x[b.convert({total(NOT_ZERO)}, 's32') - 1]", "should give 2."),
        ("return x[b.constant(-1)]", "does not count from the end"),
        (f"return b.dynamic_slice(x, [{SIZE} - 1], [1])", "should be ()"),
        (f"return x[{SIZE} - 1] + b.select({SIZE} < 6, x[{SIZE}], 0)", "No padding may reach"),
        (
            f"mask = b.convert(b.iota(6) == {SIZE} - 1, 'f32')\nreturn {total(f'{AT_BOUND} * mask')}",
            "with NaN past the real size",
        ),
    ],
    "4.3": [
        *((f"return {largest(masked(x))}", "never be the largest") for x in (0, -1, -1e9, -1e30)),
        (f"return {largest(masked('-np.inf'), start=0)}", "start the reduce"),
        (f"return {largest(masked('-np.inf', test='<='))}", "from n on"),
        (f"return {largest(masked('-np.inf') + '[:5]')}", "should give"),
        (f"return {largest('x')}", "never be the largest"),
        (f"return {largest('x + b.select(b.iota(6) < n, 0.0, -np.inf)')}", "with NaN past"),
        (f"return {largest('b.select(x != 0, x, -np.inf)')}", "should give 0."),
        (f"return {largest('b.select((b.iota(6) < n) | (x > 0), x, -np.inf)')}", "random numbers"),
        (f"return {largest('b.set_dimension_size(x, n, 0)')}", "Use a mask"),
        ("return x[n - 1]", "should give"),
    ],
    "5.1": [
        ('"fusion"', "removes no sine"),
        ('"magic"', "These changed"),
        ("3", "These changed"),
    ],
    "5.2": [
        ("hl.Xla()", "still gone"),
        (('"algsimp"', '"cse"'), "still gone"),
        (('"algsimp"', '"algsimp", "fusion"'), "less"),
        ('"algsimp"', "Give an hl.Xla"),
    ],
    "5.3": [
        ("return (a @ b) @ v", "Avoid"),
        ("return b @ (a @ v)", "differs"),
        ("return a @ (v @ b)", "differs"),
        ("return (v @ a) @ b", "differs"),
        ("return (a * b) @ v", "differs"),
    ],
    "6.1": [
        (("{0,1},{2,3}", "{0,2},{1,3}"), "should end with"),
        (("{{0,1},{2,3}}", "{}"), "should end with"),
        (("{2, 2}", "{4, 4}"), "should end with"),
        (("{2, 2}", "{1, 1}"), "should end with"),
        (("all-reduce", "all-gather"), "all-gather"),
    ],
    "6.2": [
        ("2, 4", "number of pieces"),
        ("3, 4", "along each dimension"),
        ("12, 8", "number of pieces"),
        ("12", "two numbers"),
    ],
    "6.3": [
        ("ROWS, COLUMNS", "That needs"),
        ("ROWS, ROWS", "That needs"),
        ("COLUMNS, COLUMNS", "That needs"),
        ("WHOLE, WHOLE", "a quarter"),
        ("[COLUMNS]", "each weight"),
    ],
}
