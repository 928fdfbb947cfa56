"""Walks over instructions and over the call graph. None recurses, so no chain is too long."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import listing

_Node = TypeVar("_Node", bound=Hashable)


def breadth_first(
    starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]
) -> list[_Node]:
    """The starts and every node that they reach, each once, the nearest first."""
    order = list(dict.fromkeys(starts))
    seen = set(order)
    for node in order:
        for successor in successors(node):
            if successor not in seen:
                seen.add(successor)
                order.append(successor)
    return order


def post_order(
    starts: Iterable[_Node], successors: Callable[[_Node], Iterable[_Node]]
) -> Iterator[_Node]:
    """The starts and every node that they reach, each once and after its successors.

    An edge that closes a cycle is ignored.
    """
    seen: set[_Node] = set()
    path: list[_Node] = []
    unvisited = [iter(starts)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(successors(node)))
                break
        else:
            unvisited.pop()
            if path:
                yield path.pop()


def dependencies(
    computation: Computation, names: Iterable[str], stops: Container[str] = ()
) -> set[str]:
    """The names, with those of their operands, direct or not. Undefined names are included.

    The operands of `stops` are not followed, and control predecessors never are.
    """
    found = set(names)
    # Where each instruction stands below its operands, as is usual, this quick sweep finds all.
    skipped = {}
    for instruction in reversed(computation.instructions):
        if (name := instruction.name) not in stops:
            if name in found:
                found.update(instruction.operands)
            else:
                skipped[name] = instruction.operands
    late = found.intersection(skipped)
    return found.union(breadth_first(late, lambda name: skipped.get(name, ()))) if late else found


def backward_slice(
    computation: Computation,
    names: Iterable[str],
    stops: Container[str] = (),
    *,
    keep_parameters: bool = False,
) -> list[Instruction]:
    """The instructions that `dependencies` names, in the computation's order."""
    needed = dependencies(computation, names, stops)
    return [
        instruction
        for instruction in computation.instructions
        if instruction.name in needed or (keep_parameters and instruction.opcode == "parameter")
    ]


def callee_names(module: Module, computation: Computation) -> list[str]:
    """The computations that one calls directly, each once. Undefined ones are left out."""
    called = (name for caller in computation.instructions for _, name in caller.calls)
    return [name for name in dict.fromkeys(called) if name in module.computations]


def callees_first(module: Module) -> list[Computation]:
    """All computations, each after its callees. Raises `HloLabError` if calls form a cycle."""
    computations = module.computations
    calls = {name: callee_names(module, caller) for name, caller in computations.items()}
    try:
        return [computations[name] for name in TopologicalSorter(calls).static_order()]
    except CycleError as error:
        cycle = listing(error.args[1][:-1])
        raise HloLabError(
            f"{module.name} has computations that call themselves: {cycle}."
        ) from None


def without_dead_computations(module: Module) -> Module:
    """The module with only the computations that the entry reaches, in the order written."""
    called = {module.entry_name, *module.callers}
    kept = (computation for computation in module.definitions if computation.name in called)
    return replace(module, definitions=tuple(kept))
