"""Looks for input on which reading takes more than linear time.

Each piece is repeated, in each setting, to two sizes. A quadratic step would make eight times the
text cost 64 times as much.
"""

# ruff: noqa: E501

import contextlib
import sys
import time

import hlo_lab as hl

SIZE, FACTOR, LIMIT = 8_000, 8, 20
BODY = "HloModule m\nENTRY e {\n  x = f32[] parameter(0)\n"
LOGGER = "I1106 08:01:31.9 7 a.cc:1] "
SETTINGS = {
    "alone": "\n",
    "in a computation": BODY,
    "in an attribute": BODY + "  y = f32[] abs(x), a=",
    "in a header": "HloModule m, a=",
    "in a text proto": 'hlo_module { name: "m" computations { instructions { ',
    "after StableHLO": "func.func @main() {\n",
    "in a report": "Out of memory allocating 1 bytes\nSize: 1\n",
    "in a message": "INTERNAL: RET_CHECK failure ",
}
PIECES = [
    *"({[<\"'%\\1a #>|,-.}",
    *["/*", "//", "\\n", "\\", "a=", "a = ", "f32[", "(f32[], ", "...", "```", "\x1b[", "[1;", "1:"],
    *["a {", "a (b: ", "ENTRY a {", "ENTRY ", "HloModule ", "HloModule m", "// -----", "} ", "\r"],
    *["y = f32[] abs(x)", "y = f32[] abs(z), calls=f", "y = f32[] abs(", "y = (f32[] ", "y = f32[] a"],
    *["y = f32[] abs(x), a={", 'y = f32[] abs(x), a="', "y = f32[] constant({", "y = f32[] abs(x) x"],
    *["ENTRY a { b = f32[] parameter(0) }", "a {\nb = f32[] parameter(0)\n}", "some words here"],
    *["HloModule m\nENTRY a {\nb = f32[] parameter(0)\n}", "# HloModule m", "x1 ENTRY a {"],
    *["f = f32[] fusion(x), calls=g\ng (a: f32[]) -> f32[] {", "'HloModule m\\n'", "[rank0]:"],
    *[LOGGER, LOGGER + "HloModule m", LOGGER + "x", "(a pid=1) ", "(a ", "[rank{n}]: HloModule m"],
    *["module {", "module { func.func @a() { } }", "func.func @a() {}", "#a = b", "hlo_module { a {"],
    *['name: "a" ', 'name: "a" computations {', "a { ", "a: [1,", "a: 1 ", "?", 'a: "b" ', "hlo {"],
    *["Check failed: a{n}", "Check failed: %b{n} = f32[] abs(x)", "Size: 1G", "Metric: A\n Value: 1"],
    *['File "a", line 1', "layout failed: ", "dynamic shape ", "The operation took 1s", "Shape: ("],
]  # fmt: skip


def seconds(setting: str, piece: str, size: int) -> float:
    text = setting + "".join(piece.replace("{n}", str(n)) for n in range(size // len(piece)))
    start = time.process_time()
    dump = hl.scan(text.encode())
    for index, form in enumerate(dump.to_frame()["format"] if dump.modules else ()):
        with contextlib.suppress(hl.HloLabError):
            if form == "HLO text":
                dump.modules[index]
    return time.process_time() - start


def growth(setting: str, piece: str, size: int) -> float:
    # A millisecond is added, since less than that is noise.
    return seconds(setting, piece, size * FACTOR) / (seconds(setting, piece, size) + 1e-3)


def main() -> int:
    seconds(BODY, "a", 10)
    results = []
    for name, setting in SETTINGS.items():
        for piece in [each + end for each in PIECES for end in ("", "\n")]:
            ratio = growth(setting, piece, SIZE)
            if ratio > LIMIT * 0.7:
                ratio = min(growth(setting, piece, SIZE * 2) for _ in range(2))
            if ratio > LIMIT:
                print(f"Too slow, at {ratio:.0f} times: {piece!r} {name}", flush=True)
            results.append((ratio, name, piece))
    results.sort(reverse=True)
    print(f"{len(results):,} inputs. The highest costs of {FACTOR} times the text:")
    for ratio, name, piece in results[:3]:
        print(f"  {ratio:5.1f} times: {piece!r} {name}")
    return int(results[0][0] > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
