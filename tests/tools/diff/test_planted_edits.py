"""Random modules of identical layers, with duplicates and dead code, diffed with edited disguises."""

import random
from dataclasses import replace

import pytest

import hlo_lab as hl
from support import SUM, entry
from support.disguises import disguised

SEEDS = range(40)
BINARY = ("add", "subtract", "multiply")
LARGEST = SUM.replace("sum", "largest").replace("add", "maximum")


def layered(seed, dead=8):
    """Few opcodes and values, so that many instructions are alike."""
    rng = random.Random(seed)
    kinds = ("constant", "negate", "transpose", "reduce", *BINARY)
    layer = [(rng.choice(kinds), rng.randint(1, 3), rng.randint(1, 6)) for _ in range(8)]
    steps = layer * rng.randint(1, 6)
    steps += [(rng.choice(kinds), rng.randint(1, 20), rng.randint(1, 20)) for _ in range(dead)]
    lines = ["x0 = f32[2,2] parameter(0)", "x1 = f32[2,2] parameter(1)"]
    for kind, *back in steps:
        x, y = (f"x{max(len(lines) - steps_back, 0)}" for steps_back in back)
        call = {
            "constant": f"constant({{{{{back[0] % 2},0}},{{0,0}}}})",
            "negate": f"negate({x})",
            "transpose": f"transpose({x}), dimensions={{1,0}}",
            "reduce": f"reduce({x}, {y}), dimensions={{}}, to_apply={rng.choice(['sum', 'largest'])}",
        }.get(kind, f"{kind}({x}, {y})")
        lines.append(f"x{len(lines)} = f32[2,2] {call}")
    lines[-dead - 1] = "ROOT " + lines[-dead - 1]
    return hl.load(entry(*lines, before=SUM + LARGEST)).ir


def with_attribute(instruction, **values):
    return replace(instruction, attributes=instruction.attributes.updated(**values))


def other_reducer(instruction):
    return with_attribute(
        instruction, to_apply="sum" if "largest" in instruction.attributes.text else "largest"
    )


EDITS = {
    "shape": (None, lambda x: replace(x, shape=replace(x.shape, dimensions=(2, 3)))),
    "value": (["constant"], lambda x: replace(x, literal="{{7,7},{7,7}}")),
    "dimensions": (["transpose"], lambda x: with_attribute(x, dimensions="{0,1}")),
    "operands": (BINARY, lambda x: replace(x, operands=x.operands[::-1])),
    "to_apply": (["reduce"], other_reducer),
    "opcode": (BINARY, lambda x: replace(x, opcode="divide")),
}


def planted(module, parts, rng):
    """The edited module, and the part that was edited in each instruction."""
    instructions, found = list(module.entry.instructions), {}
    for part in parts:
        opcodes, edit = EDITS[part]
        choices = [
            n
            for n, instruction in enumerate(instructions)
            if instruction.name not in found
            and instruction.opcode in (opcodes or [instruction.opcode])
            and edit(instruction) != instruction
        ]
        if choices:
            place = rng.choice(choices)
            instructions[place] = edit(instructions[place])
            found[instructions[place].name] = part
    return module.with_computation(replace(module.entry, instructions=tuple(instructions))), found


def size(found):
    return len(found.added) + len(found.removed) + len(found.changed)


@pytest.mark.parametrize("swaps_names", [False, True])
def test_a_disguise_is_no_change(swaps_names):
    for seed in SEEDS:
        module = layered(seed, dead=1 + seed % 60)
        assert hl.diff(module, disguised(module, seed, swaps_names=swaps_names)[0]).equal, seed


@pytest.mark.parametrize("part", EDITS)
def test_one_edit_is_reported_at_one_instruction(part):
    tried = 0
    for seed in SEEDS:
        module = layered(seed)
        edited, where = planted(module, [part], random.Random(seed))
        copy, names = disguised(edited, seed, swaps_names=seed % 2)
        found = hl.diff(module, copy)
        # Two duplicates that nothing else uses can be swapped to no effect.
        if where and not (part == "operands" and found.equal):
            assert (found.added, found.removed, len(found.changed)) == ((), (), 1), seed
            assert [x.part for x in found.edits[found.changed[0]]] == [part], seed
            assert copy[found.changed[0]].name == names["e", next(iter(where))], seed
            tried += 1
    assert tried > len(SEEDS) / 2


@pytest.mark.parametrize("hides", [False, True])
def test_several_edits_cost_no_more_than_their_number(hides):
    for seed in SEEDS:
        rng, module = random.Random(seed), layered(seed, dead=1)
        edited, where = planted(module, rng.choices(list(EDITS)[:-1], k=4), rng)
        found = hl.diff(module, disguised(edited, seed)[0] if hides else edited)
        assert 0 < size(found) <= len(where), seed


def test_an_instruction_put_in_or_taken_out_touches_one_user():
    for seed in SEEDS:
        rng, module = random.Random(seed), layered(seed)
        instructions = list(module.entry.instructions)
        place = rng.choice([n for n, x in enumerate(instructions) if x.operands])
        user = instructions[place]
        opcode = rng.choice(["negate", "sine"])
        new = replace(
            instructions[0], name="new", opcode=opcode, literal="", operands=user.operands[:1]
        )
        instructions[place : place + 1] = new, replace(user, operands=("new", *user.operands[1:]))
        longer = module.with_computation(replace(module.entry, instructions=tuple(instructions)))
        copy = disguised(longer, seed)[0]
        forth, back = hl.diff(module, copy), hl.diff(copy, module)
        assert (len(forth.added), len(back.removed)) == (1, 1), seed
        assert max(size(forth), size(back)) <= 2, seed
