"""One run: values in, through a worker, values out."""

import hashlib
import weakref
from dataclasses import dataclass, field

from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing
from hlo_lab.runtime.dispatch import Dispatcher
from hlo_lab.runtime.padding import pad_inputs, trim_outputs
from hlo_lab.runtime.program import Prepared, Program, lower, prepare
from hlo_lab.runtime.result import Run
from hlo_lab.runtime.xla import Xla
from hlo_lab.values.constants import Constants, resolve_constants
from hlo_lab.values.convert import convert_inputs, nest
from hlo_lab.values.dtypes import Value
from hlo_lab.values.generate import generate
from hlo_lab.values.literals import to_literal
from hlo_lab.values.memory import require_memory

_BYTES_PER_LITERAL_ELEMENT = 200


@dataclass
class _Memo:
    prepared: Prepared
    programs: dict[str, Program] = field(default_factory=dict)


_memos: dict[tuple[int, bool], _Memo] = {}


def run(
    module: Module,
    inputs: object,
    xla: Xla,
    *,
    timeout: float | None,
    seed: int,
    check: bool,
    constants: Constants,
) -> Run:
    dispatcher = Dispatcher(module, xla, timeout)
    memo = _memo(module, check, dispatcher)
    prepared, notes = memo.prepared, list(memo.prepared.notes)
    parameters = prepared.module.entry.parameters

    values = resolve_constants(module, prepared.elided, constants, seed)
    if prepared.elided and isinstance(constants, str):
        names = listing([each.label for each in prepared.elided])
        notes.insert(0, f"Invented the elided {names} from seed {seed}: the outputs are not real.")
    if inputs is None and module.inputs is not None:
        inputs = module.inputs
        if parameters:
            notes.insert(0, "No inputs were given, so those that came with the module were used.")
    if inputs is not None:
        leaves = convert_inputs(parameters, inputs)
    else:
        leaves = [
            leaf
            for number, each in enumerate(parameters)
            for leaf in generate(each.shape, f"parameter {number} ({each.name})", seed, (0, number))
        ]
        if parameters:
            notes.insert(0, f"No inputs were given, so they were generated from seed {seed}.")

    program, further = _program(memo, values)
    returned, device = dispatcher.execute(prepared, program, pad_inputs(program, leaves + further))
    outputs = trim_outputs(prepared.module, program, returned)
    remaining = iter(leaves)
    used = [nest(each.shape, remaining) for each in parameters]
    return Run(
        outputs, used, program.outputs, tuple(notes), module.name, f"{xla.platform} ({device})"
    )


def _memo(module: Module, check: bool, dispatcher: Dispatcher) -> _Memo:
    """Kept by identity, for as long as the module lives: comparing large modules is slow."""
    key = (id(module), check)
    if key not in _memos:
        _memos[key] = _Memo(prepare(module, check, dispatcher.reprint))
        weakref.finalize(module, _memos.pop, key, None)
    return _memos[key]


def _program(memo: _Memo, values: list[list[Value]]) -> tuple[Program, list[Value]]:
    """The program for these values of the elided constants, and those that it takes as inputs."""
    prepared, further, nested = memo.prepared, [], []
    digest = hashlib.sha256()
    for each, leaves in zip(prepared.elided, values, strict=True):
        if each.computation.name == prepared.module.entry_name:
            further += leaves
            continue
        nested.append((each, leaves))
        for leaf in leaves:
            digest.update(b"" if leaf is None else leaf.tobytes())
    key = digest.hexdigest()
    if key not in memo.programs:
        literals = {}
        for (label, owner, constant), leaves in nested:
            size = sum(leaf.element_count for leaf in constant.shape.leaves())
            require_memory(size * _BYTES_PER_LITERAL_ELEMENT, f"the text of {label}")
            literals[owner.name, constant.name] = to_literal(constant.shape, iter(leaves))
        memo.programs = {key: lower(prepared, literals)}
    return memo.programs[key], further
