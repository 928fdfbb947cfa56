"""Profiles whose every event is known, written as Chrome traces."""

import json


def op(name, start, length, *, module="m", stream=1, gpu=0, **stats):
    """A GPU's kernel. Times are in microseconds."""
    arguments = {"hlo_op": name, "hlo_module": module, **stats}
    return event(name, start, length, f"/device:GPU:{gpu}", f"Stream #{stream}", arguments)


def event(name, start, length, plane="/host:CPU", lane="python", arguments=None):
    return plane, lane, {"name": name, "ts": start, "dur": length, "args": arguments or {}}


def chrome_trace(path, events):
    numbers, written = {}, []
    for plane, lane, fields in events:
        pid, tid = (numbers.setdefault(key, len(numbers)) for key in ((plane,), (plane, lane)))
        written.append({"ph": "X", "pid": pid, "tid": tid, **fields})
    for key, number in numbers.items():
        kind = "thread_name" if len(key) > 1 else "process_name"
        where = {"pid": numbers[key[:1]], "tid": number}
        written.append({"ph": "M", "name": kind, **where, "args": {"name": key[-1]}})
    path.write_text(json.dumps({"traceEvents": written}))
    return path


def dense(many):
    """`op.N` runs for 6 µs from 10 N µs, but for N modulo 1,000."""
    return [op(f"op.{n % 1000}", 10 * n, 6) for n in range(many)]
