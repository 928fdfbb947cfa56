"""Gives Python callbacks the one form that today's jaxlib calls, or takes them out."""

from collections.abc import Mapping
from dataclasses import replace

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Layout, Shape, TupleShape
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops.custom_calls.callbacks import CALLBACK_TARGETS, PythonCallback
from hlo_lab.transforms.driver import Rewritten, Rule, Scope, Unportable, rewrite, rule

_TOKEN = ArrayShape("token")
_TO_PYTHON = '_xla_host_transfer_handler_name="pjrt_rendezvous"'
_KEPT = ("custom_call_has_side_effect", "sharding", "frontend_attributes", "control-predecessors")


def for_jaxlib(
    device: str, numbers: Mapping[tuple[str, str], int], device_opcodes: Mapping[int, str]
) -> Rule:
    """The rule for a `device`, "cpu" or "gpu".

    `numbers` has the new index of each callback, by its computation and name. One whose index is in
    `device_opcodes` gets the result of that opcode as a last operand.
    """

    @rule("custom-call")
    def callback(old: Instruction, scope: Scope) -> Instruction | None:
        """It calls back through the target that jaxlib has for this platform."""
        if (op := _callback(old, scope)) is None:
            return None
        operands = list(op.passed(old.operands))
        shapes = [scope.shapes[name] for name in operands]
        results = old.shape.elements if isinstance(old.shape, TupleShape) else [old.shape]
        if not all(isinstance(x, ArrayShape) and not x.dynamic for x in (*shapes, *results)):
            raise Unportable(
                "is a Python callback with a dynamic shape or a nested tuple, which XLA cannot "
                'pass. Run it with on="reference"'
            )
        number = numbers[scope.computation.name, old.name]
        if number in device_opcodes:
            shapes.append(ArrayShape("u32"))
            operands.append(scope.emit(old, device_opcodes[number], shapes[-1]))
        layouts = ", ".join(_row_major(shape).text() for shape in shapes)
        form = "ffi_partitioned" if op.is_partitioned else "ffi"
        attributes = old.attributes.without(*(x for x in old.attributes if x not in _KEPT)).updated(
            custom_call_target=f'"xla_{form}_python_{device}_callback"',
            operand_layout_constraints=f"{{{layouts}}}",
            api_version="API_VERSION_TYPED_FFI",
            backend_config=f"{{index = {number} : ui64}}",
        )
        shape = _row_major(old.shape)
        return replace(old, shape=shape, operands=tuple(operands), attributes=attributes)

    return callback


@rule("custom-call")
def resultless_callback(old: Instruction, scope: Scope) -> Instruction | None:
    """It is a Python callback with no result, which cannot be called here, so it was dropped."""
    if (op := _callback(old, scope)) is None or op.results:
        return None
    tokens = tuple(name for name in old.operands if scope.shapes.get(name) == _TOKEN)

    def part(shape: Shape) -> tuple[str, tuple[str, ...]]:
        if not isinstance(shape, TupleShape):
            return "after-all", tokens
        parts = [(element, *part(element)) for element in shape.elements]
        return "tuple", tuple(scope.emit(old, opcode, x, *names) for x, opcode, names in parts)

    opcode, operands = part(old.shape)
    return _plain(old, opcode, *operands)


def without_uncallable(module: Module) -> Rewritten:
    """Drops the callbacks with no result that no backend can make, whoever holds the function."""
    is_needed = any(
        x.opcode == "send" or (x.opcode == "custom-call" and "InspectSharding" in x.attributes.text)
        for x in module.instructions
    )
    return rewrite(module, [tpu_callback, inspection]) if is_needed else Rewritten(module, ())


@rule("send", "send-done", "recv", "recv-done")
def tpu_callback(old: Instruction, scope: Scope) -> Instruction | None:
    """A TPU's Python callback with no result, such as a print, cannot be made and was dropped."""
    owner = scope.computation
    start = (
        owner.by_name.get(old.operands[0]) if old.opcode.endswith("-done") and old.operands else old
    )
    if not (start and start.operands and _TO_PYTHON in start.attributes.text):
        return None
    if not (isinstance(start.shape, TupleShape) and len(start.shape.elements) == 3):
        return None
    data, context, _ = start.shape.elements
    if not (isinstance(data, ArrayShape) and isinstance(context, ArrayShape)):
        return None
    if start.opcode == "recv" and _is_received(owner, start):
        return None
    if old is start:
        sent = old.operands[0] if old.opcode == "send" else scope.filled(old, data)
        return _plain(old, "tuple", sent, scope.filled(old, context), old.operands[-1])
    if old.opcode == "send-done":
        return _plain(old, "after-all", start.operands[-1])
    return _plain(old, "tuple", scope.filled(old, data), start.operands[-1])


def _is_received(owner: Computation, recv: Instruction) -> bool:
    """Whether the data is used. JAX receives a dummy to learn that a print has ended."""

    def users(of: Instruction) -> list[Instruction]:
        return [user for user in owner.instructions if of.name in user.operands]

    def reads_data(user: Instruction) -> bool:
        if user.opcode != "get-tuple-element":
            return True
        return user.attributes.integer("index") == 0 and (user is owner.root or bool(users(user)))

    return any(
        done.opcode != "recv-done" or done is owner.root or any(map(reads_data, users(done)))
        for done in users(recv)
    )


@rule("custom-call")
def inspection(old: Instruction, scope: Scope) -> Instruction | None:
    """Only JAX's own compile can report a sharding to Python, so that callback was dropped."""
    is_inspection = old.custom_call_target == "InspectSharding" and len(old.operands) == 1
    return _plain(old, "copy", *old.operands) if is_inspection else None


def _plain(old: Instruction, opcode: str, *operands: str) -> Instruction:
    attributes = old.attributes.without(*(key for key in old.attributes if key != "metadata"))
    return replace(old, opcode=opcode, operands=operands, attributes=attributes)


def _callback(instruction: Instruction, scope: Scope) -> PythonCallback | None:
    if instruction.custom_call_target not in CALLBACK_TARGETS:
        return None
    if not all(name in scope.shapes for name in instruction.operands):
        return None  # The module is wrong, and was not checked.
    return PythonCallback(instruction, [scope.shapes[name] for name in instruction.operands], {})


def _row_major(shape: Shape) -> Shape:
    """jaxlib takes every buffer of a callback to be in this layout."""

    def laid_out(leaf: ArrayShape) -> ArrayShape:
        order = tuple(reversed(range(leaf.rank)))
        return replace(leaf, layout=Layout(order) if order else None)

    return map_leaves(shape, laid_out)
