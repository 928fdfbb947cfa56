"""What the tests of profiles share."""

import inspect

import hlo_lab as hl


def line_of(function, code):
    """The `file:line` of the first line of a function that has this code."""
    lines, first = inspect.getsourcelines(function)
    number = next(n for n, line in enumerate(lines, first) if code in line)
    return f"{inspect.getsourcefile(function)}:{number}"


def share_in_tests(profile):
    """The share of a profile's time that has a line of these tests."""
    ops = profile.ops
    has_line = ops["source"].fillna("").str.contains(r"[/\\]tests[/\\].*:\d+$")
    return ops["self_seconds"][has_line].sum() / ops["self_seconds"].sum()


def share_with_lines(program):
    """Likewise, for a tutorial's program."""
    return share_in_tests(hl.profile(program.source, args=program.args, kwargs=program.kwargs))
