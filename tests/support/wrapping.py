"""What happens to a module on its way into a log, a terminal or a bug report."""

import gzip
import json


def _each_line(template):
    def wrap(text, rng):
        lines = text.split("\n")
        return "\n".join(
            template.format(n=n, us=100000 + 7 * n) + x for n, x in enumerate(lines, 1)
        )

    return wrap


def _with_another_writer(template):
    """A second worker prints lines of its own, some of them HLO, in between."""

    def wrap(text, rng):
        out = []
        for n, line in enumerate(text.split("\n"), 1):
            out.append(template.format(n=n, us=100000 + 7 * n, who=1) + line)
            if rng.random() < 0.2:
                other = rng.choice(["step 3 loss 0.25", "  %other.1 = f32[] constant(1)", "ready"])
                out.append(template.format(n=n, us=100003 + 7 * n, who=2) + other)
        return "\n".join(out)

    return wrap


def terminal(text, rng, width=None):
    width = width or rng.choice([60, 72, 80, 100, 120, 132])
    rows = [x[n : n + width] for x in text.split("\n") for n in range(0, len(x) or 1, width)]
    return "\n".join(rows)


PREFIXES = {
    "tensorflow": _each_line("2020-11-06 08:01:31.{us}: E tensorflow/compiler/xla/util.cc:76] "),
    "absl": _each_line("E1106 08:01:31.{us}    2217 xla_util.cc:76] "),
    "two threads": _with_another_writer("I0000 00:00:1730880091.{us}  22{who} dump.cc:76] "),
    "ray": _with_another_writer("(Trainer pid=81{who}, ip=10.0.0.{who}) "),
    "torchrun": _with_another_writer("[rank{who}]: "),
    "mpi": _with_another_writer("[1,{who}]<stderr>:"),
    "slurm": _with_another_writer(" {who}: "),
    "compose": _with_another_writer("trainer_{who}  | "),
    "timestamps": _each_line("2025-03-04T05:06:07.{us}Z "),
    "python logging": _each_line("2025-03-04 05:06:07,{us} INFO train.py: "),
    "line numbers": _each_line("{n:>6}  "),
    "first line only": lambda text, rng: f"I1106 08:01:31.967016 7 dump.cc:1] Compiling {text}",
}
MARKS = {
    "hash": _each_line("# "),
    "slashes": _each_line("// "),
    "quotation": _each_line("> "),
}
STRINGS = {
    "repr": lambda text, rng: f"Out[3]: {text!r}",
    "bytes": lambda text, rng: repr(text.encode()),
    "json": lambda text, rng: json.dumps({"severity": "ERROR", "message": text, "n": 1}),
}
WRAPPERS = {
    **PREFIXES,
    **MARKS,
    **STRINGS,
    "terminal": terminal,
    "fence": lambda text, rng: f"It's this one (I think):\n\n```text\n{text}\n```\nAny idea why?",
}
# These come last: a terminal wraps by what it shows, and a browser substitutes in all of a page.
FINISHES = {
    "colour": lambda text, rng: "\n".join(f"\x1b[1;31m{x}\x1b[0m" for x in text.split("\n")),
    "non-breaking spaces": lambda text, rng: text.replace("  ", "\xa0 "),
    "crlf": lambda text, rng: text.replace("\n", "\r\n"),
}


def notebook(text):
    """With the stream cut mid-line, as a kernel does."""
    pieces = [text[: len(text) // 2], text[len(text) // 2 :]]
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": each.splitlines(keepends=True)}
        for each in pieces
    ]
    cells = [
        {"cell_type": "markdown", "source": "# A run", "metadata": {}},
        {"cell_type": "code", "source": ["print(hlo)"], "outputs": outputs, "metadata": {}},
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()


FILES = {
    "utf-8": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "notebook": notebook,
}
