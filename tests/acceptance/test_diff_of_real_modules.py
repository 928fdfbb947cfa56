import random
from dataclasses import replace

import pytest

import hlo_lab as hl
from support import shared
from support.disguises import disguised

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def modules():
    return [
        module.ir
        for folder in ("corpus", "cases", "pastes")
        for module in hl.scan(shared(folder)).modules
    ]


def test_a_renamed_and_reordered_copy_is_no_change(modules):
    assert len(modules) > 100
    for seed, module in enumerate(modules):
        found = hl.diff(module, disguised(module, seed, swaps_names=seed % 2)[0])
        assert found.equal, f"{module.document.name}: {found!r}"


def test_an_edited_attribute_is_reported_alone(modules):
    for seed, module in enumerate(modules):
        owner, each = random.Random(seed).choice(list(module.walk()))
        new = replace(each, attributes=each.attributes.updated(planted=1))
        instructions = tuple(new if x is each else x for x in owner.instructions)
        edited = module.with_computation(replace(owner, instructions=instructions))
        found = hl.diff(module, disguised(edited, seed)[0])
        parts = [edit.part for edits in found.edits.values() for edit in edits]
        assert (found.added, found.removed, parts) == ((), (), ["planted"]), module.document.name
