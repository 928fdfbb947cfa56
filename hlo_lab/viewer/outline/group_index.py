"""Finds the group that a focus names, and where in the module an instruction is."""

from collections import deque
from collections.abc import Container, Iterable
from functools import cached_property

from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.traversal import breadth_first, dependencies
from hlo_lab.ir.wording import did_you_mean
from hlo_lab.viewer.outline.groups import Ground, Group

Site = tuple[Computation, Instruction]

_WIDEST_FAN = 8
_NEIGHBOURHOOD = 40
_SLICES_KEPT = 16
_FORMS = '"around NAME", "feeding NAME", "using NAME" or "between NAME and NAME"'


def neighbourhood(owner: Computation, centre: str, folded: Container[str], most: int) -> set[str]:
    """The names of the `most` instructions that are nearest to `centre`."""
    near, pending = {centre}, deque([centre])
    while pending:
        name = pending.popleft()
        for side in (owner.by_name[name].operands, owner.users[name]):
            new = [x for x in side if x in owner.by_name and x not in near and x not in folded]
            fan = max(most // 2 if name == centre else 0, _WIDEST_FAN)
            for neighbour in list(dict.fromkeys(new))[: min(fan, most - len(near))]:
                near.add(neighbour)
                pending.append(neighbour)
    return near


def feeding(owner: Computation, *names: str) -> set[str]:
    """The backward slice from these instructions."""
    return dependencies(owner, names) & owner.by_name.keys()


def using(owner: Computation, *names: str) -> set[str]:
    """The forward slice from these instructions."""
    return set(breadth_first(names, owner.users.__getitem__))


def between(owner: Computation, some: Iterable[str], others: Iterable[str]) -> set[str]:
    """The instructions on a path from either side to the other."""
    forward = using(owner, *some) & feeding(owner, *others)
    return forward | using(owner, *others) & feeding(owner, *some)


class GroupIndex:
    """The groups of a module, made as they are asked for."""

    def __init__(self, module: Module, neighbourhood: int = _NEIGHBOURHOOD) -> None:
        self.module = module
        self._neighbourhood = neighbourhood
        self._wholes: dict[str, Group] = {}
        self._slices: dict[str, Group] = {}
        self._entered: dict[str, Site] = {}

    def whole(self, name: str) -> Group:
        """The group of all of a computation."""
        if name not in self._wholes:
            ground = Ground(self.module.computations[name])
            self._wholes[name] = Group.root(name, ground, ground.folding.nodes)
        return self._wholes[name]

    def group(self, focus: str) -> Group:
        """The group that a focus names: a computation or a slice, and a path after `#`."""
        start, _, numbers = focus.partition("#")
        found = self._root(start.strip().removeprefix("%"))
        for number in numbers.split(".") if numbers else ():
            if number not in found.numbered:
                raise UnknownNameError(f"There is no group {focus!r}.")
            found = found.numbered[number]
        return found

    def home(self, label: str) -> Group:
        """The smallest group that holds an instruction."""
        owner, instruction = self.module.find(label)
        return self.whole(owner.name).innermost(instruction.name)

    def enter(self, callee: str, caller: str) -> None:
        """Makes the way back from a computation with several callers lead to this one."""
        site = self.module.find(caller)
        if callee not in (name for _, name in site[1].calls):
            raise UnknownNameError(f"{caller} does not call {callee}.")
        self._entered[callee] = site

    def callers(self, name: str) -> list[Site]:
        """The calls that lead to a computation, from the entry down."""
        chain: dict[str, Site] = {}
        while name != self.module.entry_name and name not in chain:
            if not (site := self._entered.get(name) or self.module.callers.get(name)):
                break
            chain[name], name = site, site[0].name
        return list(chain.values())[::-1]

    def _root(self, focus: str) -> Group:
        module = self.module
        if not focus or focus in module.computations:
            return self.whole(focus or module.entry_name)
        if focus not in self._slices:
            if len(self._slices) == _SLICES_KEPT:
                del self._slices[next(iter(self._slices))]
            self._slices[focus] = self._slice(focus)
        return self._slices[focus]

    def _slice(self, focus: str) -> Group:
        module = self.module
        match focus.split():
            case [name] if name in module:
                return self._slice(f"around {name}")
            case [("around" | "feeding" | "using") as word, name]:
                owner, instruction = module.find(name)
                ends, key = {instruction.name}, f"{word} {module.label(owner, instruction.name)}"
                names = self._along(word, owner, instruction.name)
            case ["between", first, "and", second] | ["between", first, second]:
                sites = [module.find(name) for name in (first, second)]
                key = "between " + " and ".join(module.label(x, y.name) for x, y in sites)
                owner, names, ends = self._between(*sites)
            case _:
                known = [
                    *module.computations,
                    *(instruction.name for instruction in module.instructions),
                ]
                raise UnknownNameError(
                    f"Cannot focus on {focus!r}: give a computation, an instruction, {_FORMS}."
                    + did_you_mean(focus, known)
                )
        ground = self.whole(owner.name).ground
        names = (names - ground.folding.homes.keys()) | ends
        return Group.root(key, ground, [x for x in owner.by_name.values() if x.name in names])

    def _along(self, word: str, owner: Computation, name: str) -> set[str]:
        if word == "around":
            folded = self.whole(owner.name).ground.folding.homes
            return neighbourhood(owner, name, folded, self._neighbourhood)
        return (feeding if word == "feeding" else using)(owner, name)

    def _between(self, first: Site, second: Site) -> tuple[Computation, set[str], set[str]]:
        """Paths in the nearest computation that has any, and their ends."""
        others = self._leading_to(*second)
        for name, some in self._leading_to(*first).items():
            owner = self.module.computations[name]
            if names := name in others and between(owner, some, others[name]):
                return owner, names, names & (some | others[name])
            if name == first[0].name == second[0].name:
                break
        raise HloLabError(f"No path leads from {first[1].name} to {second[1].name}, or back.")

    def _leading_to(self, owner: Computation, instruction: Instruction) -> dict[str, set[str]]:
        """By computation, nearest first: the instruction, and then the calls that lead to it."""
        found, pending = {owner.name: {instruction.name}}, deque([owner.name])
        while pending:
            for outer, call in self._calls.get(pending.popleft(), ()):
                if outer.name not in found:
                    pending.append(outer.name)
                found.setdefault(outer.name, set()).add(call.name)
        return found

    @cached_property
    def _calls(self) -> dict[str, list[Site]]:
        found: dict[str, list[Site]] = {}
        for owner in self.module.computations.values():
            for instruction in owner.instructions:
                for _, callee in instruction.calls:
                    found.setdefault(callee, []).append((owner, instruction))
        return found
