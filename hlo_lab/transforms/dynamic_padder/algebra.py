"""Rules for products, solvers and batch norm, whose padding becomes zeros or an identity matrix."""

from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.rules import others
from hlo_lab.transforms.dynamic_padder.site import Part, Site
from hlo_lab.transforms.writer import Writer


def _dot(site: Site) -> str:
    pairs = zip(site.operands, site.op.contracting, strict=True)
    return site.restate(*(x.masked(site.out, 0, axes) for x, axes in pairs))


def _convolution(site: Site) -> str:
    # The first label of each is that of the batch, or of the output features.
    pairs = zip(site.operands, (site.op.dim_labels.input, site.op.dim_labels.kernel), strict=False)
    return site.restate(*(x.masked(site.out, 0, axes[1:]) for x, axes in pairs))


def _cholesky(site: Site) -> str:
    return site.restate(_beside_identity(site.out, site.operands[0]))


def _triangular_solve(site: Site) -> str:
    a, b = site.operands
    side = b.shape.rank - (2 if site.op.left_side else 1)
    return site.restate(_beside_identity(site.out, a), b.masked(site.out, 0, [side]))


def _beside_identity(out: Writer, a: Part) -> str:
    axes = range(a.shape.rank)[-2:]
    rows, columns = (out.iota(a.shape.dimensions, axis) for axis in axes)
    return a.masked(out, out.compare(rows, "EQ", columns), axes)


class _Batch:
    """Sums over the real part of a batch, in 32 bits at least."""

    def __init__(self, site: Site) -> None:
        self._site, self._out, self._x = site, site.out, site.operands[0]
        self._feature = site.op.feature_index
        self._axes = others(self._x.shape.rank, [self._feature])
        self._kind = "f64" if self._x.shape.element_type == "f64" else "f32"
        self.operands = [site.out.typed(operand.name, self._kind) for operand in site.operands]

    def broadcast_to(self, vector: str) -> str:
        return self._out.broadcast_to(vector, self._x.shape.dimensions, [self._feature])

    def sum(self, name: str) -> str:
        out, scalar = self._out, ArrayShape(self._kind)
        add = out.define("sum", [scalar] * 2, lambda out, a, b: out.apply("add", a, b))
        shape = ArrayShape(self._kind, (self._x.shape.dimensions[self._feature],))
        real, zero = replace(self._x, name=name).masked(out, 0), out.typed(0, self._kind)
        return out.write("reduce", shape, real, zero, dimensions=braced(self._axes), to_apply=add)

    def per_element(self, total: str) -> str:
        count = self._out.fold("multiply", [self._x.sizes[axis] for axis in self._axes], 1)
        return self._out.apply("divide", total, count)

    def centred(self, name: str, mean: str) -> str:
        return self._out.apply("subtract", name, self.broadcast_to(mean))

    def scaled(self, name: str, vector: str) -> str:
        return self._out.apply("multiply", name, self.broadcast_to(vector))

    def precision(self, variance: str) -> str:
        out = self._out
        epsilon = out.write("constant", ArrayShape(self._kind), literal=self._site.op.epsilon)
        return out.apply("rsqrt", out.apply("add", variance, epsilon))

    def results(self, *names: str) -> str:
        pairs = zip(names, self._site.results, strict=True)
        return self._out.bundle(*(self._out.typed(x, y.shape.element_type) for x, y in pairs))


def _batch_norm_training(site: Site) -> str:
    out, batch = site.out, _Batch(site)
    x, scale, offset = batch.operands
    mean = batch.per_element(batch.sum(x))
    centred = batch.centred(x, mean)
    variance = batch.per_element(batch.sum(out.apply("multiply", centred, centred)))
    scaled = batch.scaled(batch.scaled(centred, batch.precision(variance)), scale)
    return batch.results(out.apply("add", scaled, batch.broadcast_to(offset)), mean, variance)


def _batch_norm_grad(site: Site) -> str:
    out, batch = site.out, _Batch(site)
    x, scale, mean, variance, gradient = batch.operands
    precision = batch.precision(variance)
    normal = batch.scaled(batch.centred(x, mean), precision)
    of_scale, of_offset = batch.sum(out.apply("multiply", gradient, normal)), batch.sum(gradient)
    centred = batch.centred(gradient, batch.per_element(of_offset))
    rest = out.apply("subtract", centred, batch.scaled(normal, batch.per_element(of_scale)))
    return batch.results(batch.scaled(batch.scaled(rest, precision), scale), of_scale, of_offset)


RULES = {
    "dot": _dot,
    "convolution": _convolution,
    "cholesky": _cholesky,
    "triangular-solve": _triangular_solve,
    "batch-norm-training": _batch_norm_training,
    "batch-norm-grad": _batch_norm_grad,
}
