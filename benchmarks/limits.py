"""How long `timeout=` and `budget=` really take. With a module's path, on that module too."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import hlo_lab as hl

NEGATE = "ENTRY e { x = f32[2] parameter(0) ROOT y = f32[2] negate(x) }"
ENDLESS = """HloModule spin
always { p = f32[] parameter(0) ROOT yes = pred[] constant(true) }
step { q = f32[] parameter(0) ROOT next = f32[] cosine(q) }
ENTRY e { x = f32[] parameter(0) ROOT loop = f32[] while(x), condition=always, body=step }"""
PRODUCT = """ENTRY e {
  one = f32[] constant(1)
  x = f32[6000,6000] broadcast(one), dimensions={}
  ROOT y = f32[6000,6000] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""


def quietly(work: Callable[..., object], *arguments: object, **options: object) -> None:
    with contextlib.suppress(hl.HloLabError):
        work(*arguments, **options)


def report(what: str, work: Callable[..., object], **limit: float) -> None:
    start = time.perf_counter()
    quietly(work, **limit)
    ((name, seconds),) = limit.items()
    taken, load = time.perf_counter() - start, os.getloadavg()[0]
    print(f"{what}, {name}={seconds:g}: {taken:.2f} s (load {load:.1f})", flush=True)


def has_dot(module: hl.Module) -> bool:
    return any(instruction.opcode == "dot" for instruction in module.instructions)


def compiles(module: hl.Module) -> bool:
    quietly(hl.memory, module, on="cpu")
    return True


def main() -> None:
    hl.run(NEGATE)
    other = threading.Thread(target=quietly, args=(hl.run, ENDLESS), kwargs={"timeout": 4})
    other.start()
    time.sleep(1)
    report("behind another thread's run", partial(hl.run, NEGATE), timeout=2)
    other.join()
    report("an endless loop on XLA", partial(hl.run, ENDLESS), timeout=5)
    try:
        hl.run(ENDLESS, timeout=4)
    except hl.BackendError as error:
        report("reducing that hang", partial(hl.reduce, error), budget=10)
    for module in map(hl.load, sys.argv[1:]):
        report(f"reducing {module.name}", partial(hl.reduce, module, has_dot), budget=20)
        report(f"reducing {module.name}", partial(hl.reduce, module, has_dot), budget=1)
        report("the same, compiling each try", partial(hl.reduce, module, compiles), budget=20)
        report(f"compiling {module.name}", partial(hl.passes, module), timeout=1)
    report("one long kernel of the reference", partial(hl.run, PRODUCT, on="reference"), timeout=1)


if __name__ == "__main__":
    main()
