"""Each lesson runs and shows what its prose says. Right answers pass, and wrong ones do not."""

import re
from itertools import pairwise
from textwrap import dedent, indent

import pytest

from support.course_answers import RIGHT, WRONG
from support.notebook_runs import NOTEBOOKS, finished

# For each lesson: a part of a cell's code, and what has to be shown under that cell.
CLAIMS = {
    "1-reading-hlo": {
        "hl.trace(layer": "-3.",
        "row_sums =": "[ 6., -3.]",
        "hl.check(": "operands give f32[3]",
    },
    "2-shapes-and-layouts": {
        "is v[:, None]": "[[1 1 1]\n [2 2 2]",
        "except": "of size 3, at dimension 0",
        "bitcast": "lies in memory as [0 3 1 4 2 5]",
    },
    "3-control-flow": {
        "unrolled": "'cosine', 'cosine', 'cosine'",
        "if x > 0": "neither true nor false",
        "safe_log =": "nan",
        "root_or_square": "{'root': 0, 'square': 1}",
        't.history("next")': "8 steps: 3 10 5 16 8 4 2 1",
        "cumulative_sum": "[ 1.,  3.,  6., 10.]",
        "past_the_end": "[30. 40.]",
    },
    "4-dynamic-shapes": {
        "sum_of_squares =": "[ 9. 16.] 25.0",
        "positives =": "f32[3 of ≤6] = [3. 4. 9.]",
        "hl.check(last)": "padding.read",
        "padding=padding": "{0: 0.0, 99: 99.0}",
        "masked_sum =": "16.",
    },
    "5-from-jax-to-fusion": {
        'p["call-inliner"]': " call(",
        'print(p["algsimp"]': "divide → multiply",
        'p["fusion"]': "kind=kLoop",
        "hl.cost(": "8,576 FLOPs, 4,672 bytes",
        "each.source.line": ": 2",
    },
    "6-sharding-and-collectives": {
        "collectives =": "joined   [4 6 2 9]   [4 6 2 9]   [4 6 2 9]   [4 6 2 9]",
        "by_rows =": "Collectives: none",
        "gathered =": "Collectives: all-gather\n",
        "by_terms =": "Collectives: all-reduce\n",
        "shards =": "[True, True, True, True]",
    },
}


def exercises(cells):
    """The number, the call of `check` and the solution that the reader can unfold below it."""
    for cell, below in pairwise(cells):
        if asked := re.search(r'^check\("(.+?)".*', cell.source, re.MULTILINE):
            solution = re.search(r"<details>.*```python\n(.*)```", below.source, re.DOTALL)
            yield asked[1], asked[0], solution[1]


def written(solution, answer):
    """The code of an answer, which is an edit of the solution or takes the place of its body."""
    if isinstance(answer, tuple):
        assert answer[0] in solution
        return solution.replace(*answer)
    if solution.startswith("def "):
        return f"{solution.splitlines()[0]}\n{indent(dedent(answer), '    ')}\n"
    return f"{solution.partition(' = ')[0]} = {answer}\n"


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("course/*.ipynb")))
def test_lesson(name):
    with finished(f"course/{name}") as book:
        for code, expected in CLAIMS[name].items():
            assert expected in book.shown(code)

        book.run("import numpy as np")
        found = list(exercises(book.cells))
        assert [number for number, _, _ in found] == [x for x in WRONG if x[0] == name[0]]
        misjudged = {}
        for number, check, solution in found:
            assert book.shown(check).startswith(f"○ {number} is not answered")
            assert len(WRONG[number]) >= 3
            for code in (solution, *(written(solution, answer) for answer in RIGHT[number])):
                if not (reply := book.run(code + check)).startswith(f"✓ {number} is right"):
                    misjudged[code] = reply
            for answer, advice in WRONG[number]:
                reply = book.run((code := written(solution, answer)) + check)
                if not reply.startswith(f"✗ {number} is not right") or advice not in reply:
                    misjudged[code] = reply
        assert not misjudged, "\n".join(code + reply for code, reply in misjudged.items())
