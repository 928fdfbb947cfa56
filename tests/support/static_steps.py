"""The steps of a random program. Each takes an array and gives another, or None if it cannot."""

import math

from support.static_equivalents import Array, Dim, Program, braced, either, fixed

STEPS = {}


def step(function):
    STEPS[function.__name__] = function
    return function


def generate(seed, names=(), length=5):
    """A chain of steps that returns every value on its way."""
    p, names = Program(seed), names or tuple(STEPS)
    values = [_start(p)]
    x = values[0]
    while len(values) <= length:
        if not any(dim.is_dynamic for dim in x.dims) or _count(x.dims) > 200:
            x = _start(p)
        elif result := STEPS[p.random.choice(names)](p, x, _axis(p, x)):
            values.append(x := result)
        elif p.random.random() < 0.5:
            x = _start(p)
    p.bundle(*values)
    return p


def _start(p):
    dims = [p.dim()] + [_any_dim(p) for _ in range(p.random.randint(0, 2))]
    p.random.shuffle(dims)
    return p.data(dims)


def _any_dim(p):
    return p.dim() if p.random.random() < 0.3 else fixed(p.random.randint(1, 4))


def _axis(p, x):
    return p.random.choice([n for n, y in enumerate(x.dims) for _ in range(1 + 2 * y.is_dynamic)])


def _count(dims):
    return math.prod(dim.bound for dim in dims)


def _with(dims, axis, *new):
    return (*dims[:axis], *new, *dims[axis + 1 :])


def _mapped(dim, function):
    return Dim(function(dim.bound), function(dim.size), dim.is_dynamic)


def _small(p, x):
    return p.op(x.dims, f"remainder({x.name}, {p.full(x.dims, 7).name})")


def _rounded(p, x):
    """To whole numbers, at a scale that keeps the results clear of ties."""
    scaled = p.op(x.dims, f"multiply({x.name}, {p.full(x.dims, 3.137).name})")
    return _small(p, p.op(x.dims, f"round-nearest-even({scaled.name})"))


def _iota(p, dims, axis):
    return p.op(dims, f"iota(), iota_dimension={axis}")


@step
def elementwise(p, x, axis):
    y = p.data(x.dims) if p.random.random() < 0.5 else _iota(p, x.dims, axis)
    pair = ", ".join(p.random.sample([x.name, y.name], 2))
    less = p.op(x.dims, f"compare({pair}), direction=LT", "pred").name
    texts = [
        f"subtract({pair})",
        f"select({less}, {y.name}, {p.full(x.dims, 2).name})",
        f"clamp({p.constant(-1)}, {pair})",
        f"map({pair}), dimensions={braced(range(len(x.dims)))}, to_apply=add",
    ]
    return p.op(x.dims, p.random.choice(texts))


@step
def convert(p, x, axis):
    kind = p.random.choice(["pred", "s32", "bf16"])
    return p.op(x.dims, f"convert({p.op(x.dims, f'convert({x.name})', kind).name})")


@step
def bitcast_convert(p, x, axis):
    kind, dims = p.random.choice([("s32", x.dims), ("u8", (*x.dims, fixed(4)))])
    return p.op(x.dims, f"bitcast-convert({p.op(dims, f'bitcast-convert({x.name})', kind).name})")


@step
def size(p, x, axis):
    n = p.op((), f"get-dimension-size({x.name}), dimensions={{{axis}}}", "s32")
    all_n = p.op(x.dims, f"broadcast({p.op((), f'convert({n.name})').name}), dimensions={{}}")
    return p.op(x.dims, f"add({x.name}, {all_n.name})")


@step
def shrink(p, x, axis):
    dim = Dim(x.dims[axis].bound, p.random.randint(0, x.dims[axis].size), True)
    return p.resized(x, axis, dim, p.constant(dim.size, "s32"))


@step
def transpose(p, x, axis):
    order = p.random.sample(range(len(x.dims)), len(x.dims))
    return p.op([x.dims[n] for n in order], f"transpose({x.name}), dimensions={braced(order)}")


@step
def broadcast(p, x, axis):
    kept = braced(n + (n >= axis) for n in range(len(x.dims)))
    dims = _with(x.dims, axis, fixed(p.random.randint(1, 3)), x.dims[axis])
    return p.op(dims, f"broadcast({x.name}), dimensions={kept}")


@step
def reverse(p, x, axis):
    return p.op(x.dims, f"reverse({x.name}), dimensions={braced({0, axis})}")


@step
def concatenate(p, x, axis):
    parts = [x] + [p.data(_with(x.dims, axis, _any_dim(p))) for _ in range(p.random.randint(1, 2))]
    p.random.shuffle(parts)
    bounds, sizes, flags = zip(*(part.dims[axis] for part in parts), strict=True)
    text = f"concatenate({', '.join(part.name for part in parts)}), dimensions={{{axis}}}"
    return p.op(_with(x.dims, axis, Dim(sum(bounds), sum(sizes), any(flags))), text)


@step
def pad(p, x, axis):
    low, high, gap = p.random.randint(-1, 2), p.random.randint(-1, 2), p.random.choice([0, 0, 1])
    dim = _mapped(x.dims[axis], lambda n: low + n + max(n - 1, 0) * gap + high)
    edges = "x".join(_with(["0_0_0"] * len(x.dims), axis, f"{low}_{high}_{gap}"))
    if dim.size >= 0 and dim.bound > 0 and x.dims[axis].size + min(low, 0) + min(high, 0) >= 0:
        return p.op(_with(x.dims, axis, dim), f"pad({x.name}, {p.constant(6)}), padding={edges}")
    return None


@step
def cut(p, x, axis):
    old = x.dims[axis]
    start, stride = p.random.randrange(old.bound), p.random.choice([1, 1, 2])
    limit = p.random.randint(start + 1, old.bound)
    dim = _mapped(old, lambda n: len(range(n)[start:limit:stride]))
    if dim.bound == dim.size == 1 and p.random.random() < 0.5:
        dim = fixed(1)
    whole = [either(f"[0:{y.bound}]", f"[0:{y.size}]") for y in x.dims]
    own = either(*(f"[{min(start, n)}:{min(limit, n)}:{stride}]" for n in old[:2]))
    dims = _with(x.dims, axis, dim)
    # A slice of one element is static unless it says otherwise.
    declared = any(y.bound == 1 for y in dims)
    return p.op(
        dims, f"slice({x.name}), slice={braced(_with(whole, axis, own))}", declared=declared
    )


@step
def merge(p, x, axis):
    pair = x.dims[axis : axis + 2]
    if len(pair) == 2 and all(y.bound > 1 or not y.is_dynamic for y in x.dims):
        dim = Dim(_count(pair), pair[0].size * pair[1].size, any(y.is_dynamic for y in pair))
        return p.op((*x.dims[:axis], dim, *x.dims[axis + 2 :]), f"reshape({x.name})")
    return None


@step
def split(p, x, axis):
    old, factor = x.dims[axis], p.random.choice([1, 2, 2, 3])
    if old.bound % factor == old.size % factor == 0 and old.bound > factor:
        pair = p.random.sample([_mapped(old, lambda n: n // factor), fixed(factor)], 2)
        return p.op(_with(x.dims, axis, *pair), f"reshape({x.name})", declared=True)
    return None


@step
def dynamic_reshape(p, x, axis):
    dims = p.random.sample(x.dims, len(x.dims))
    sizes = ", ".join(p.constant(dim.size, "s32") for dim in dims)
    text = either(f"dynamic-reshape({x.name}, {sizes})", f"reshape({x.name})")
    return p.op(dims, text, declared=True)


def _reducer(p):
    name, start = p.random.choice([("add", 0), ("add", 0), ("maximum", -9), ("add", 3), ("odd", 0)])
    return name, p.constant(start)


@step
def reduce(p, x, axis):
    (name, start), axes = _reducer(p), {axis, p.random.choice([0, axis])}
    dims = [y for n, y in enumerate(x.dims) if n not in axes]
    # XLA folds the initial value in again for each share of a long reduction.
    if _count(x.dims) <= 32 * _count(dims):
        text = f"reduce({x.name}, {start}), dimensions={braced(axes)}, to_apply={name}"
        return _small(p, p.op(dims, text))
    return None


@step
def argmax(p, x, axis):
    places = p.op(x.dims, f"iota(), iota_dimension={axis}", "s32")
    dims, starts = _with(x.dims, axis), f"{p.constant(-99)}, {p.constant(-1, 's32')}"
    text = f"reduce({x.name}, {places.name}, {starts}), dimensions={{{axis}}}, to_apply=argmax"
    _, place = p.several([Array("", dims), Array("", dims, "s32")], text)
    return p.op(dims, f"convert({place.name})")


def _window(p, dims, axis, dilates=True):
    """The text of a window along one axis, its size, and the dimensions that count its places."""
    size, stride, low, high = (p.random.randint(*x) for x in [(1, 3), (1, 2), (0, 1), (0, 2)])
    base, gap = (p.random.choice([1, 1, 1 + dilates]) for _ in range(2))
    parts = {"size": size, "stride": stride, "pad": f"{low}_{high}"}
    parts |= {"lhs_dilate": base, "rhs_dilate": gap}
    text = " ".join(
        f"{key}=" + "x".join(_with(["0_0" if key == "pad" else "1"] * len(dims), axis, str(value)))
        for key, value in parts.items()
    )

    def places(n):
        return len(range(0, low + (n and (n - 1) * base + 1) + high - (size - 1) * gap, stride))

    return f"window={{{text}}}", size, _with(dims, axis, _mapped(dims[axis], places))


@step
def reduce_window(p, x, axis):
    (window, _, dims), (name, start) = _window(p, x.dims, axis), _reducer(p)
    if _count(dims):
        return _small(p, p.op(dims, f"reduce-window({x.name}, {start}), {window}, to_apply={name}"))
    return None


@step
def select_and_scatter(p, x, axis):
    window, _, dims = _window(p, x.dims, axis, dilates=False)
    if _count(dims):
        operands = f"{x.name}, {p.data(dims).name}, {p.constant(0)}"
        return p.op(x.dims, f"select-and-scatter({operands}), {window}, select=ge, scatter=add")
    return None


@step
def sort(p, x, axis):
    how = f"dimensions={{{axis}}}, is_stable=true, to_apply="
    if p.random.random() < 0.5:
        return p.op(x.dims, f"sort({x.name}), {how}lt")
    # A static operand would stay static, so the positions take their sizes from the keys.
    is_real = p.op(x.dims, f"compare({x.name}, {x.name}), direction=EQ", "pred").name
    ramp = _iota(p, x.dims, axis).name
    places = p.op(x.dims, f"select({is_real}, {ramp}, {ramp})")
    return p.several([x, x], f"sort({x.name}, {places.name}), {how}by_key")[1]


@step
def topk(p, x, axis):
    k = p.random.randint(1, x.dims[-1].bound)
    dims = (*x.dims[:-1], _mapped(x.dims[-1], lambda n: min(n, k)))
    # Adding 8 leaves no -0, which top-k ranks below 0.
    x = p.op(x.dims, f"add({x.name}, {p.full(x.dims, 8).name})")
    text = f"topk({x.name}), k={either(k, dims[-1].size)}, largest=true"
    values, places = p.several([Array("", dims), Array("", dims, "s32")], text)
    return p.op(dims, f"add({values.name}, {p.op(dims, f'convert({places.name})').name})")


@step
def dot(p, x, axis):
    batch = [0] if axis and p.random.random() < 0.5 else []
    y = p.data([*(x.dims[n] for n in batch), _any_dim(p), x.dims[axis]])
    text = (
        f"dot({x.name}, {y.name}), lhs_contracting_dims={{{axis}}}, rhs_contracting_dims="
        f"{{{len(batch) + 1}}}, lhs_batch_dims={braced(batch)}, rhs_batch_dims={braced(batch)}"
    )
    return _small(p, p.op((*_with(x.dims, axis), y.dims[-2]), text))


@step
def convolution(p, x, axis):
    if len(x.dims) == 3:
        window, size, (places,) = _window(p, x.dims[2:], 0)
        kernel = p.data([_any_dim(p), x.dims[1], fixed(size)])
        text = f"convolution({x.name}, {kernel.name}), {window}, dim_labels=bf0_oi0->bf0"
        if places.bound:
            return _small(p, p.op([x.dims[0], kernel.dims[0], places], text))
    return None


def _sizes(dims):
    return either(braced(y.bound for y in dims), braced(y.size for y in dims))


@step
def gather(p, x, axis):
    if size := x.dims[axis].size:
        indices = p.data([_any_dim(p)], "s32", -1, size)
        text = (
            f"gather({x.name}, {indices.name}), offset_dims={braced(range(1, len(x.dims)))}, "
            f"collapsed_slice_dims={{{axis}}}, start_index_map={{{axis}}}, index_vector_dim=1, "
            f"slice_sizes={_sizes(_with(x.dims, axis, fixed(1)))}"
        )
        return p.op((*indices.dims, *_with(x.dims, axis)), text)
    return None


@step
def scatter(p, x, axis):
    old = x.dims[axis]
    indices = p.data([_any_dim(p)], "s32", -1, old.bound + 1)
    window = [fixed(2)] if old.size >= 2 and old.bound > 2 and p.random.random() < 0.5 else []
    updates = p.data((*indices.dims, *_with(x.dims, axis, *window)))
    text = (
        f"scatter({x.name}, {indices.name}, {updates.name}), index_vector_dim=1, "
        f"update_window_dims={braced(range(1, len(updates.dims)))}, to_apply=add, "
        f"inserted_window_dims={braced([] if window else [axis])}, "
        f"scatter_dims_to_operand_dims={{{axis}}}"
    )
    return p.op(x.dims, text) if old.size else None


def _box(p, x, axis):
    """A size below the bound, and starts at which it lies within the real part."""
    size = p.random.randint(1, min(x.dims[axis].size, x.dims[axis].bound - 1))
    starts = _with([0] * len(x.dims), axis, p.random.randint(-1, x.dims[axis].size - size))
    return size, ", ".join(p.constant(start, "s32") for start in starts)


@step
def dynamic_slice(p, x, axis):
    if x.dims[axis].size and x.dims[axis].bound > 1:
        size, starts = _box(p, x, axis)
        dims = _with(x.dims, axis, fixed(size))
        text = f"dynamic-slice({x.name}, {starts}), dynamic_slice_sizes={_sizes(dims)}"
        return p.op(dims, text, declared=True)
    return None


@step
def dynamic_update_slice(p, x, axis):
    if x.dims[axis].size and x.dims[axis].bound > 1:
        size, starts = _box(p, x, axis)
        dim = p.random.choice([fixed(size), Dim(size, p.random.randint(0, size), True)])
        update = p.data(_with(x.dims, axis, dim))
        return p.op(x.dims, f"dynamic-update-slice({x.name}, {update.name}, {starts})")
    return None


@step
def batch_norm(p, x, axis):
    if not all(y.size for y in x.dims):
        return None
    scale, offset = (p.data([x.dims[axis]]) for _ in range(2))
    how, like = f"epsilon=0.5, feature_index={axis}", [x, scale, scale]
    y, *moments = p.several(like, f"batch-norm-training({x.name}, {scale[0]}, {offset[0]}), {how}")
    mean_and_variance = ", ".join(moment.name for moment in moments)
    if (choice := p.random.random()) < 0.3:
        operands = f"{x.name}, {scale.name}, {offset.name}, {mean_and_variance}"
        y = p.op(x.dims, f"batch-norm-inference({operands}), {how}")
    elif choice < 0.7:
        operands = f"{x.name}, {scale.name}, {mean_and_variance}, {p.data(x.dims).name}"
        y = p.random.choice(p.several(like, f"batch-norm-grad({operands}), {how}"))
    return _rounded(p, y)


@step
def solve(p, x, axis):
    if len(x.dims) != 2 or not all(y.size for y in x.dims):
        return None
    dims, lower = [x.dims[axis]] * 2, p.random.choice(["true", "false"])
    y = p.data([dims[0], fixed(2)])
    gram = p.op(
        dims, f"dot({y[0]}, {y[0]}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
    )
    pair = ", ".join(_iota(p, dims, n).name for n in (0, 1))
    diagonal = p.op(dims, f"compare({pair}), direction=EQ", "pred")
    a = p.op(dims, f"add({gram.name}, {p.op(dims, f'convert({diagonal.name})').name})")
    factor = p.op(dims, f"cholesky({a.name}), lower={lower}")
    how = f"left_side={['true', 'false'][axis]}, lower={lower}, transpose_a=NO_TRANSPOSE"
    return _rounded(p, p.op(x.dims, f"triangular-solve({factor.name}, {x.name}), {how}"))


@step
def through_static(p, x, axis):
    sizes = ", ".join(["s32[]"] * len(x.dims))
    bounds = f"f32[{','.join(str(y.bound) for y in x.dims)}]"
    call = f'({bounds}, {sizes}) custom-call({x.name}), custom_call_target="PadToStatic"'
    padded = p.line(either(call, "() tuple()"))
    names = [
        p.line(either(f"{shape} get-tuple-element({padded}), index={n}", "() tuple()"))
        for n, shape in enumerate([bounds, *["s32[]"] * len(x.dims)])
    ]
    back = f'custom-call({", ".join(names)}), custom_call_target="SliceToDynamic"'
    return p.op(x.dims, either(back, f"copy({x.name})"), declared=True)


def _alike(p, x):
    """A step that keeps the dimensions."""
    return p.random.choice([elementwise, elementwise, size, reverse, sort])(p, x, _axis(p, x))


@step
def call(p, x, axis):
    def body(name):
        y = x._replace(name=name)
        return p.random.choice([concatenate, shrink, transpose, elementwise])(p, y, axis)

    name, y = p.computation(p.shape(x.dims), body)
    texts = [f"call({x.name}), to_apply={name}", f"fusion({x.name}), kind=kLoop, calls={name}"]
    return p.op(y.dims, p.random.choice(texts))


@step
def conditional(p, x, axis):
    """One branch may ignore its operand, and so give a static value."""
    choice = p.random.randrange(2)

    def body(number):
        if number != choice and p.random.random() < 0.5:
            return lambda name: p.full(x.dims, 3)
        return lambda name: _alike(p, x._replace(name=name))

    names = [p.computation(p.shape(x.dims), body(n))[0] for n in range(2)]
    index = p.data((), "s32", choice, choice + 1)
    text = f"conditional({index.name}, {x.name}, {x.name}), branch_computations={braced(names)}"
    return p.op(x.dims, text)


@step
def loop(p, x, axis):
    """The sum may enter the loop static, and take its size from the other array in there."""
    state = [Array(p.constant(0, "s32"), (), "s32"), x, p.random.choice([x, p.full(x.dims, 1)])]

    def parts(name):
        return p.parts(name, state)

    def condition(name):
        limit = p.constant(p.random.randint(1, 3), "s32")
        p.op((), f"compare({parts(name)[0].name}, {limit}), direction=LT", "pred")

    def body(name):
        i, y, total = parts(name)
        i = p.op((), f"add({i.name}, {p.constant(1, 's32')})", "s32")
        p.bundle(i, _alike(p, y), p.op(x.dims, f"add({total.name}, {y.name})"))

    names = [p.computation(p.shapes(*state), write)[0] for write in (condition, body)]
    text = f"while({p.bundle(*state)}), condition={names[0]}, body={names[1]}"
    return _small(p, p.several(state, text)[2])
