"""Copies under other names."""

import hlo_lab as hl
from hlo_lab.ir import cloning
from hlo_lab.syntax.printer import to_text
from support import xla_text

TEMPLATE = """HloModule m
%{f} {{
  ROOT p = f32[] parameter(0)
}}
%f.1 {{
  ROOT q = f32[] parameter(0)
}}
ENTRY %{e} {{
  which = s32[] parameter(0)
  %{x} = f32[] parameter(1)
  %{y} = f32[] abs(%{x}), metadata={{op_name="x f"}}
  ROOT %{r} = f32[] conditional(which, %{x}, %{x}), branch_computations={{%{f}, %f.1}},
    control-predecessors={{%{y}}}
}}
"""
MODULE = hl.load(TEMPLATE.format(f="f", e="e", x="x", y="y", r="r")).ir


def test_every_reference_follows_a_name_even_when_two_swap():
    names, callees = {"x": "y", "y": "x", "r": "out"}, {"f": "g", "e": "main"}
    clone = cloning.clone_module(MODULE, names, callees)
    wanted = TEMPLATE.format(f="g", e="main", x="y", y="x", r="out")
    assert xla_text(to_text(clone)) == xla_text(wanted)


def test_no_new_names_give_an_equal_module():
    assert cloning.clone_module(MODULE) == MODULE


def test_control_predecessors_are_set_and_dropped():
    root = MODULE.entry.root
    assert cloning.with_control_predecessors(root, ["y"]) is root
    assert cloning.with_control_predecessors(root, ["x", "y"]).control_predecessors == ["x", "y"]
    assert list(cloning.with_control_predecessors(root, ()).attributes) == ["branch_computations"]


def test_fresh_names_avoid_instructions_computations_and_one_another():
    fresh = cloning.fresh_names(MODULE)
    assert [fresh(name) for name in ("x", "f", "new", "new")] == ["x.1", "f.2", "new", "new.1"]
