"""Prints reports as PyTorch/XLA's metrics.cpp does, from known samples."""

import math

TIME_PARTS = [("d", 86400e9), ("h", 3600e9), ("m", 60e9), ("s", 1e9), ("ms", 1e6)]


def time(nanoseconds):
    printed, left = "", float(nanoseconds)
    for suffix, scale in TIME_PARTS:
        amount = left / scale
        if amount >= 1 or printed:
            printed += f"{amount:0{3 if suffix == 'ms' else 2}.0f}{suffix}"
            left -= math.floor(amount) * scale
    return f"{printed}{left / 1e3:07.3f}us"


def size(value):
    power = sum(value >= 1024**n for n in range(1, 6))
    return f"{value / 1024**power:.2f}{['B', 'KB', 'MB', 'GB', 'TB', 'PB'][power]}"


def plain(value):
    return f"{value:.2f}"


def metric(name, samples, form=time, *, seconds=None, total="Accumulator"):
    """`seconds` is the time from the first sample to the last."""
    rows = [
        f"Metric: {name}",
        f"  TotalSamples: {len(samples)}",
        f"  {total}: {form(sum(samples))}",
    ]
    if seconds and len(samples) > 1:
        rows.append(f"  ValueRate: {form(sum(samples) / seconds)} / second")
        rows.append(f"  Rate: {len(samples) / seconds:g} / second")
    ranked = sorted(samples)
    ranks = (1, 5, 10, 20, 50, 80, 90, 95, 99)
    points = (f"{n}%={form(ranked[int(n / 100 * len(ranked))])}" for n in ranks)
    return "\n".join([*rows, f"  Percentiles: {'; '.join(points)}", ""])


def counter(name, value):
    return f"Counter: {name}\n  Value: {value}\n"


def report(steps, compiles, *extra):
    """In today's order: the tracer's metrics and counters, then the runtime's."""
    return "".join(
        [
            metric("TensorsGraphSize", [812] * steps, plain, seconds=steps),
            counter("MarkStep", steps),
            counter("UncachedCompile", compiles),
            metric("CompileTime", [10.6e9] * compiles, seconds=steps),
            metric("ExecuteTime", [41.6e6] * steps, seconds=steps),
            metric("OutboundData", [3 * 2**20] * steps, size, seconds=steps),
            *extra,
        ]
    )
