"""Ops that send a value to another device or to the host, or receive one."""

import re
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import Shape, TupleShape, compatible
from hlo_lab.ir.wording import byte_size
from hlo_lab.ops.collectives import Channelled, Pairs, Parcel, Reach, device_of
from hlo_lab.ops.decoding import decode
from hlo_lab.ops.faults import Invalid, Undefined, Unsupported
from hlo_lab.ops.numerics import elements_of, zeros
from hlo_lab.ops.op import Example, Family, Machine, Op, Traffic, data_bytes, define
from hlo_lab.ops.opcodes.asynchronous import part_of
from hlo_lab.ops.rules import TOKEN, array, require_shape, shown
from hlo_lab.syntax.shapes import shape_at

_KEY = "_xla_send_recv_source_target_pairs"
_PAIRS = re.compile(rf'{_KEY}="?(\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}})')
_CONTEXT = array("u32")
_NOBODY = 2**32 - 1
_HOST = "needs a program on the host at its other end, and the module does not hold that"
_NO_HOST = "It needs a program on the host."
_BETWEEN_REPLICAS = Example(
    f"""t = token[] after-all()
    receiving = (f32[2], u32[], token[]) recv(t), frontend_attributes={{{_KEY}={{{{0,1}}}}}}
    sending = (f32[2], u32[], token[]) send(x, t), frontend_attributes={{{_KEY}={{{{0,1}}}}}}
    sent = token[] send-done(sending)
    received = (f32[2], token[]) recv-done(receiving)
    f32[2] get-tuple-element(received), index=0""",
    devices=2,
    x=("f32", [[1, 2], [3, 4]]),
    gives=[[0, 0], [1, 2]],
    not_on_xla="XLA on CPU lacks it. The result is that of the collective-permute with these "
    "pairs, which XLA's GPU compiler rewrites to this.",
)


class _Transfer(Channelled):
    """The base of `send` and `recv`."""

    is_host_transfer: bool = False
    is_opaque = True
    has_side_effect = True

    @cached_property
    def pairs(self) -> Pairs | None:
        match = _PAIRS.search(self.attributes.get("frontend_attributes", ""))
        return decode(_KEY, match[1], Pairs, {}) if match else None

    def reach(self) -> list[Reach]:
        return [Reach(self.mode, self.pairs.extent)] if self.pairs else []

    def checked(self) -> Shape:
        if self.pairs:
            self.pairs.require_sound(_KEY)
        return super().checked()

    def ends(self, machine: Machine) -> tuple[int | None, int | None]:
        if self.is_host_transfer:
            raise Unsupported(_HOST)
        if self.pairs is None:
            raise Unsupported(f"does not say which device is at its other end, as {_KEY} would")
        return self.pairs.ends(machine, self.mode)

    def state(self, data: Shape, token: Shape | None) -> Shape:
        """The earliest dumps have no tokens."""
        if token is None and len(elements_of(self.shape)) == 2:
            return TupleShape((data, _CONTEXT))
        if token is not None and not compatible(token, TOKEN):
            raise Undefined(f"needs token[] as its last operand, but has {shown(token)}")
        _require_token(token)
        return TupleShape((data, _CONTEXT, TOKEN))

    def started(self, data: Any, context: int) -> Any:
        return (data, np.array(context, np.uint32), None)[: len(elements_of(self.shape))]

    @property
    def other_end(self) -> str:
        return f"{'the host' if self.is_host_transfer else 'a device'} on channel {self.channel_id}"


def _require_token(token: Shape | None) -> None:
    if token is None:
        raise Invalid("needs a token as its last operand, but lacks that operand")
    require_shape(token, TOKEN, "its last operand")


def _declared_data(shape: Shape) -> Shape:
    if not elements_of(shape):
        raise Invalid(f"gives a tuple that starts with the data, but is declared {shown(shape)}")
    return elements_of(shape)[0]


def _to_itself(machine: Machine, channel: int) -> deque[Any]:
    queue: deque[Any] = machine.state.setdefault(f"channel {channel}", deque())
    return queue


@define("send", family=Family.TRANSFER)
class Send(_Transfer):
    """Begins to send a value to the `recv` with the same `channel_id`, on another device or on the
    host. A frontend attribute pairs the devices."""

    examples = (_BETWEEN_REPLICAS,)

    def infer(self, x: Shape, token: Shape | None = None) -> Shape:
        return self.state(x, token)

    def evaluate(self, machine: Machine, x: Any, *_: Any) -> Any:
        own, target = device_of(machine), self.ends(machine)[1]
        if target == own:
            _to_itself(machine, self.channel_id).append(x)
        elif target is not None:
            machine.exchange([own, target], Parcel(("send", self.channel_id), x, waits=False))
        return self.started(x, 0)

    def traffic(self) -> Traffic:
        return Traffic([data_bytes(self.operands[0])])

    def describe(self, x: str, token: str) -> str:
        return f"Begins to send {x} to {self.other_end}, after {token}."


@define("send-done", family=Family.TRANSFER)
class SendDone(Op):
    """Waits until a `send` no longer needs its operand."""

    is_opaque = True
    is_pure = False
    is_free = True
    has_side_effect = True
    examples = (_BETWEEN_REPLICAS,)

    def infer(self, state: Shape) -> Shape:
        part_of(state, 0)
        return TupleShape(()) if len(elements_of(state)) == 2 else TOKEN

    def evaluate(self, state: Any) -> Any:
        return zeros(self.shape)

    def describe(self, state: str) -> str:
        return f"Waits until {state} has sent its value."


@define("recv", family=Family.TRANSFER)
class Recv(_Transfer):
    """Begins to receive a value from a `send`. A device that is no target gets zeros."""

    examples = (_BETWEEN_REPLICAS,)

    def infer(self, token: Shape | None = None) -> Shape:
        return self.state(_declared_data(self.shape), token)

    def evaluate(self, machine: Machine, *_: Any) -> Any:
        """The context tells `recv-done` whom to wait for."""
        source = self.ends(machine)[0]
        return self.started(
            zeros(_declared_data(self.shape)), _NOBODY if source is None else source
        )

    def describe(self, token: str) -> str:
        return f"Begins to receive a value from {self.other_end}, after {token}."


@define("recv-done", family=Family.TRANSFER)
class RecvDone(Op):
    """Waits for the value of a `recv`, and gives it with a token."""

    channel_id: int = 0
    is_opaque = True
    is_pure = False
    is_free = True
    has_side_effect = True
    examples = (_BETWEEN_REPLICAS,)

    def infer(self, state: Shape) -> Shape:
        data = part_of(state, 0)
        return data if len(elements_of(state)) == 2 else TupleShape((data, TOKEN))

    def evaluate(self, machine: Machine, state: Any) -> Any:
        data, source, own = state[0], machine.decide(state[1]), device_of(machine)
        if source == own:
            if not (queue := _to_itself(machine, self.channel_id)):
                raise Invalid(f"waits for device {own} itself, which has sent nothing")
            data = queue.popleft()
        elif source < machine.replicas * machine.partitions:
            data = machine.exchange([source, own], Parcel(("send", self.channel_id)))[0].contents
        wanted = part_of(self.operands[0], 0)
        if not _fits(data, wanted):
            raise Invalid(f"expects {shown(wanted)}, but device {source} sent another shape")
        return (data, None) if len(state) > 2 else data

    def describe(self, state: str) -> str:
        return f"Waits for the value that {state} receives, and gives it with a token."


def _fits(value: Any, shape: Shape) -> bool:
    if isinstance(value, tuple) or isinstance(shape, TupleShape):
        parts = elements_of(shape)
        is_alike = isinstance(value, tuple) and len(value) == len(parts)
        return is_alike and all(map(_fits, value, parts))
    found, wanted = np.asarray(value), np.asarray(zeros(shape))
    return found.dtype == wanted.dtype and (shape.is_dynamic or found.shape == wanted.shape)


@define("infeed", family=Family.TRANSFER)
class Infeed(Op):
    """Takes the next value from a queue that the host fills."""

    is_pure = False
    no_kernel = _HOST
    has_side_effect = True
    examples = (
        Example(
            "t = token[] after-all()\n(f32[2], token[]) infeed(t)",
            gives=NotImplemented,
            not_on_xla=_NO_HOST,
        ),
    )

    def infer(self, token: Shape | None = None) -> Shape:
        if token is None:  # The earliest dumps have no tokens.
            return self.shape if elements_of(self.shape) else self.result
        _require_token(token)
        return TupleShape((_declared_data(self.shape), TOKEN))

    def describe(self, token: str) -> str:
        return f"After {token}, takes {byte_size(data_bytes(self.shape))} from the host's queue."


@define("outfeed", family=Family.TRANSFER)
class Outfeed(Op):
    """Puts a value on a queue that the host empties."""

    is_pure = False
    no_kernel = _HOST
    has_side_effect = True
    examples = (
        Example(
            "t = token[] after-all()\ntoken[] outfeed(x, t), outfeed_shape=f32[2]",
            x=("f32", [1, 2]),
            gives=NotImplemented,
            not_on_xla=_NO_HOST,
        ),
    )

    def infer(self, x: Shape, token: Shape | None = None) -> Shape:
        if token is None and self.shape != TOKEN:
            return TupleShape(())
        _require_token(token)
        stated = shape_at(self.attributes.get("outfeed_shape", ""))
        if stated and not compatible(stated, x):
            found = f"outfeed_shape={shown(stated)}, but its operand is {shown(x)}"
            raise Invalid(f"has {found}", at="outfeed_shape")
        return TOKEN

    def describe(self, x: str, token: str) -> str:
        return f"After {token}, puts {x} on the queue to the host."
