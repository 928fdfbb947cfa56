"""The uses of jax and jaxlib, private names included. What moves is found by `versions.py`.

This is imported in the user's process too, where importing `jax.extend` would empty jit's caches.
"""

import contextlib
import difflib
import functools
import io
import itertools
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import versions, workarounds
from .relay import Relay
from .shards import Tiling
from .versions import DISABLE_PASSES, native, with_64_bits
from .versions import probe as probe
from .wire import Arrays

_ONE_DEVICE = (1, 1, False)
_SMALL_MODULE = "HloModule probe\nENTRY e {\n x = f32[8] parameter(0)\n ROOT y = f32[8] sine(x)\n}"
_DUMP_NAME = re.compile(r"\.\d{4}\.(.+)\.after_(.+)\.before_(.+)\.txt$")


def initialised_platforms() -> list[str]:
    """The platforms that JAX has opened in this process. Asking opens none."""
    return list(probe("_backends", "jax._src.xla_bridge"))


def parse(text: str) -> Any:
    """HLO text as jaxlib's `HloModule`."""
    return native("hlo_module_from_text")(text)


def printed(module: Any) -> str:
    """An `HloModule` as text, with its large constants."""
    options = native("HloPrintOptions")()
    options.print_large_constants = True
    return str(module.to_string(options))


def to_proto(module: Any) -> bytes:
    """An `HloModule` as a serialised `HloModuleProto`."""
    return bytes(module.as_serialized_hlo_module_proto())


def from_proto(data: bytes) -> Any:
    """A serialised `HloModuleProto` as an `HloModule`."""
    return native("HloModule").from_serialized_hlo_module_proto(data)


def to_stablehlo(module: Any) -> bytes:
    """An `HloModule` as StableHLO bytecode."""
    return versions.mlir_of(to_proto(module))


def export_stablehlo(module: Any, attributes: Mapping[str, str], donated: Sequence[int]) -> str:
    """An `HloModule` as StableHLO text, with `attributes` (MLIR text) and donated arguments."""
    ir = _mlir_api()
    with _file_names_restored():
        code = to_stablehlo(parse(workarounds.hide_in_hlo(printed(module))))
    with _mlir_context():
        try:
            converted = ir.Module.parse(code)
        except ir.MLIRError as error:
            raise ValueError(workarounds.restore_file_names(_faults(error))) from None
        for name, text in attributes.items():
            converted.operation.attributes[name] = ir.Attribute.parse(text)
        _mark_donors(converted, donated)
        return str(converted.operation.get_asm())


def with_donors(code: bytes, text: str) -> bytes:
    """Gives the StableHLO of an HLO text the header's `buffer_donor`, which the conversion drops.

    The text must have no tuple as a parameter.
    """
    _, _, donors = text[: text.find("\n")].partition(", buffer_donor=")
    if not donors:
        return code
    with _mlir_context():
        module = _mlir_api().Module.parse(code)
        _mark_donors(module, [int(number) for number in re.findall(r"\d+", donors)])
        module.operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def _mark_donors(module: Any, donated: Sequence[int]) -> None:
    if not donated:
        return
    ir = _mlir_api()
    main = ir.SymbolTable(module.operation)["main"]
    rows: list[dict[str, Any]] = [{} for _ in main.arguments]
    if "arg_attrs" in main.attributes:
        rows = [{x.name: x.attr for x in row} for row in main.attributes["arg_attrs"]]
    for number in donated:
        rows[number]["jax.buffer_donor"] = ir.BoolAttr.get(True)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, rows)))


def text_of_stablehlo(code: bytes) -> str:
    """The HLO of StableHLO text or bytecode. A fault is worded `file:line:column: error: why`.

    A last line, which is a comment, has the paths of the inputs and the outputs.
    """
    ir = _mlir_api()
    with _mlir_context():
        try:
            # Unlike XLA's reader, this one opens no file to report a fault.
            module = ir.Module.parse(code)
        except ir.MLIRError as error:
            raise ValueError(_faults(error)) from None
        text = text_of_mlir(module)
        is_versioned = any(op.operation.name == "vhlo.func_v1" for op in module.body.operations)
        if is_versioned and code.startswith(b"ML\xefR"):
            read = probe("deserialize_portable_artifact", "jaxlib.mlir.dialects.stablehlo")
            module = read(module.context, code)
        return f"{text}\n// names: {json.dumps(_paths(module))}\n"


def _paths(module: Any) -> list[list[str | None]]:
    """JAX's names for the arguments of `main`, and those for its results. HLO has lost them."""
    functions = (op for op in module.body.operations if op.operation.name == "func.func")
    main = [op.attributes for op in functions if op.attributes["sym_name"].value == "main"]
    return [
        [getattr(row[key], "value", None) if key in row else None for row in attributes[table]]
        if table in attributes
        else []
        for attributes in main[:1]
        for table, key in (("arg_attrs", "jax.arg_info"), ("res_attrs", "jax.result_info"))
    ]


def text_of_mlir(module: Any) -> str:
    """An MLIR module as HLO text."""
    code = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    if '"mhlo.bitcast"' in code:
        code = workarounds.bitcasts_in_row_major(code, module.context, _mlir_api())
    convert = native("mlir").mlir_module_to_xla_computation
    with _file_names_restored():
        computation = convert(
            workarounds.hide_in_mlir(code), use_tuple_args=False, return_tuple=False
        )
    return with_counts(
        workarounds.restore_file_names(printed(computation.get_hlo_module())), module
    )


def with_counts(text: str, mlir_module: Any) -> str:
    """Gives the header the numbers of devices, which XLA's conversion drops."""
    given = mlir_module.operation.attributes
    names = {"replica_count": "mhlo.num_replicas", "num_partitions": "mhlo.num_partitions"}
    counts = {key: getattr(given[x], "value", 1) for key, x in names.items() if x in given}
    fields = "".join(f", {key}={n}" for key, n in counts.items() if isinstance(n, int) and n > 1)
    return re.sub(r"^HloModule [^,\s]*+", lambda start: start[0] + fields, text, count=1)


def _faults(error: Any) -> str:
    return "\n".join(f"{_place(x.location)}: error: {x.message}" for x in error.error_diagnostics)


def _place(location: Any) -> str:
    found = re.search(r'"([^"]*+)"(:\d++:\d++)', str(location))
    return found[1] + found[2] if found else "<unknown>:0"


def _mlir_api() -> Any:
    from jaxlib.mlir import ir

    return ir


def _mlir_context() -> Any:
    return probe("make_ir_context", "jax._src.interpreters.mlir")()


@contextlib.contextmanager
def _file_names_restored() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ValueError(workarounds.restore_file_names(str(error))) from None


def start_profiler() -> Any:
    """A session whose `stop()` gives a serialised XSpace. Only then does a second one fail."""
    state = probe("_profile_state", "jax._src.profiler")
    if getattr(state, "profile_session", None) or getattr(state, "session", None):
        raise RuntimeError("jax.profiler is recording already")
    return versions.start_session()


def await_dispatched() -> None:
    """JAX returns before its work is done. A failure is left for whoever uses the result."""
    for array in jax.live_arrays():  # type: ignore[no-untyped-call]
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()
    # Work whose results were dropped has no array to wait for.
    for device in jax.local_devices():
        with contextlib.suppress(RuntimeError, AttributeError):  # Only some platforms have it.
            device.synchronize_all_activity()
    if jax.default_backend() == "cpu":
        for barrier in _cpu_barriers():
            barrier.launch([])


@functools.cache
def _cpu_barriers() -> list["Executable"]:
    """Programs with no op, which end after all that was launched before them.

    XLA keeps one queue for each device, and another for the programs that span several.
    """
    code = to_stablehlo(parse("HloModule wait\nENTRY e {\n ROOT t = token[] after-all()\n}"))
    cpu, count = Device("cpu"), len(jax.local_devices())
    barriers = [cpu._compile(code, {}, _ONE_DEVICE, first) for first in range(count)]
    return [*barriers, cpu._compile(code, {}, (count, 1, False))] if count > 1 else barriers


@dataclass(frozen=True)
class Executable:
    """A compiled program, with the devices that it runs on."""

    loaded: Any
    devices: list[Any]
    partitions: int
    relay: Relay

    def run(
        self,
        rows: Sequence[Arrays],
        outputs: Sequence[Sequence[int] | None],
        announce: Callable[[str], None],
        plan: Sequence[int] | None,
    ) -> tuple[list[Arrays], bytes, list[float]]:
        """Takes one row of inputs, or one for each device. Returns what `fetch` does.

        `outputs` has the dimensions of the leading outputs, and None for a token, which cannot be
        read. With a `plan` of warm-ups and repeats, the other two results are the profile of the
        repeats and the seconds that each took.
        """
        announce("transfer")
        buffers = self.place(rows)
        announce("execute")
        results, xspace, seconds = (
            self._profile(buffers, *plan) if plan else (self.launch(buffers), b"", [])
        )
        announce("transfer")
        return self.fetch(results, outputs), xspace, seconds

    def _profile(
        self, buffers: list[Any], warmup: int, repeats: int
    ) -> tuple[list[list[Any]], bytes, list[float]]:
        results: list[list[Any]] = []
        for _ in range(warmup):
            self.launch(buffers)
        session, seconds = start_profiler(), []
        try:
            for _ in range(repeats):
                results.clear()
                began = time.perf_counter()
                results = self.launch(buffers)
                seconds.append(time.perf_counter() - began)
        finally:
            xspace = bytes(session.stop())
        return results, xspace, seconds

    def place(self, rows: Sequence[Arrays]) -> list[Any]:
        """Puts the inputs on the devices."""
        tilings = _tilings(self.loaded.get_parameter_shardings() if self.partitions > 1 else ())
        with with_64_bits():
            columns = enumerate(zip(*rows, strict=True))
            buffers = [_placed(self, x, tilings.get(n, Tiling())) for n, x in columns]
        return [buffer.block_until_ready() for buffer in buffers]

    def launch(self, buffers: list[Any]) -> list[list[Any]]:
        """Runs to the end, and returns the shards of each output."""
        with with_64_bits():
            self.relay.launches += 1
            if self.relay.functions:
                # A program that only prints has no output to wait for.
                launched = self.loaded.execute_sharded(buffers, with_tokens=True)
                launched.consume_token().block_until_ready()
            else:
                launched = self.loaded.execute_sharded(buffers)
            results = launched.disassemble_into_single_device_arrays()
            return [[shard.block_until_ready() for shard in shards] for shards in results]

    def fetch(
        self, results: list[list[Any]], outputs: Sequence[Sequence[int] | None]
    ) -> list[Arrays]:
        """A row for each replica, or one for each device if partitions differ in their results."""
        width = self.partitions
        tilings = _tilings(self.loaded.get_output_shardings() if width > 1 else ())

        def arrays(replica: int) -> Iterator[tuple[Tiling, list[Any], Sequence[int] | None]]:
            for position, shards in enumerate(results):
                sizes = outputs[position] if position < len(outputs) else ()
                own = shards[replica * width : (replica + 1) * width]
                yield tilings.get(position, Tiling()), own, sizes

        replicas = [list(arrays(number)) for number in range(len(self.devices) // width)]
        with with_64_bits():
            agree = width == 1 or all(
                sizes is None or tiling.copies_agree(shards)
                for tiling, shards, sizes in itertools.chain(*replicas)
            )
            return [
                [
                    None if sizes is None else tiling.join(shards, sizes, partition)
                    for tiling, shards, sizes in replica
                ]
                for replica in replicas
                for partition in range(1 if agree else width)
            ]


class Device:
    """The devices of a platform. The first stands for them all."""

    def __init__(self, platform: str) -> None:
        self._client = probe("get_backend", "jax._src.xla_bridge")(platform)
        self._device = self._client.local_devices()[0]
        self._passes: set[str] = set()
        self.lacks = versions.lacks(self._client)
        model = "" if platform == "cpu" else f"{self._device.device_kind}, "
        self.description = f"{model}jax {jax.__version__}"
        self.details = {
            "platform": self._client.platform,
            "device_kind": self._device.device_kind,
            "platform_version": self._client.platform_version,
            "jax": jax.__version__,
            "jaxlib": probe("__version__", "jaxlib.version"),
            "python": sys.version.split()[0],
        }

    def compile(
        self,
        code: bytes,
        options: Mapping[str, object],
        assignment: Sequence[int],
        callbacks: int = 0,
        passes: Sequence[str] = (),
    ) -> Executable:
        """Compiles StableHLO that has this many Python callbacks.

        `assignment` has the replicas, partitions and use of Shardy. `passes` are known to exist.
        """
        self._passes.update(passes)
        self._require_passes(code, options, assignment)
        return self._compile(code, options, assignment, callbacks=callbacks)

    def _compile(
        self,
        code: bytes,
        options: Mapping[str, object],
        assignment: Sequence[int],
        first: int = 0,
        callbacks: int = 0,
    ) -> Executable:
        replicas, partitions, has_shardy = assignment
        devices = self._first(first + replicas * partitions)[first:]
        settings = versions.compile_options(options)
        if len(devices) > 1 or first:
            settings.num_replicas, settings.num_partitions = replicas, partitions
            numbers = np.reshape([device.id for device in devices], (replicas, partitions))
            settings.device_assignment = native("DeviceAssignment").create(numbers)
            settings.executable_build_options.use_spmd_partitioning = partitions > 1
            settings.executable_build_options.use_shardy_partitioner = has_shardy
        if self._client.platform == "cpu" and b"lapack_" in code:
            # Until this is called, a LAPACK custom-call jumps through a null pointer.
            probe("initialize", "jaxlib.cpu._lapack")()
        relay, module = Relay(callbacks), code
        if callbacks and versions.takes_mlir_objects(self._client):
            with _mlir_context():
                module = _mlir_api().Module.parse(code)
        loaded = versions.load(self._client, module, devices, settings, relay.functions)
        return Executable(loaded, devices, partitions, relay)

    def _require_passes(
        self, code: bytes, options: Mapping[str, object], assignment: Sequence[int]
    ) -> None:
        """Raises for an unknown pass to disable, since XLA would ignore it.

        XLA lists its passes nowhere, so they are read off a dump.
        """
        listed = str(options.get(DISABLE_PASSES, "")).strip("'\"")
        names, known = [name for name in listed.split(",") if name], self._passes

        def unknown() -> list[str]:
            return [name for name in names if _as_in_file_name(name) not in known]

        options = {**options, DISABLE_PASSES: "no-pass"}
        if unknown():
            small = to_stablehlo(parse(_SMALL_MODULE))
            known |= self._dumped_passes(small, options, ".+", assignment)
        if unknown():
            # Some passes run only on modules that need them.
            pattern = "|".join(map(re.escape, unknown()))
            known |= self._dumped_passes(code, options, pattern, assignment)
        for name in unknown():
            close = difflib.get_close_matches(name, known)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise ValueError(f"There is no pass named {name!r} to disable.{hint}")

    def _dumped_passes(
        self, code: bytes, options: Mapping[str, object], pattern: str, assignment: Sequence[int]
    ) -> set[str]:
        with tempfile.TemporaryDirectory(prefix="hlo-lab-") as folder:
            dump = {
                "xla_dump_to": folder,
                "xla_dump_hlo_pass_re": pattern,
                "xla_dump_hlo_as_text": True,
            }
            try:
                self._compile(code, {**options, **dump}, assignment)
            except RuntimeError:
                # The pass that is to be disabled may be the one that fails.
                if not any(_DUMP_NAME.search(path.name) for path in Path(folder).iterdir()):
                    raise
            matches = (_DUMP_NAME.search(path.name) for path in Path(folder).iterdir())
            names = {name for match in matches if match for name in match.groups()}
        return names - {"pipeline-start", "pipeline-end"}

    def _first(self, wanted: int) -> list[Any]:
        devices = self._client.local_devices()
        if wanted > len(devices):
            raise ValueError(
                f"It needs {wanted} devices, and this process has {len(devices)}. "
                'on="cpu" runs it on as many host devices as it needs.'
            )
        return list(devices[:wanted])


def _as_in_file_name(name: str) -> str:
    return re.sub(r"[/\\\[\] ]", "_", name)


def _tilings(shardings: Sequence[Any] | None) -> dict[int, Tiling]:
    """By position, for XLA's `OpSharding`s."""
    found = {}
    for position, proto in enumerate(shardings or ()):
        sharding = native("HloSharding").from_proto(proto)
        if sharding.is_tiled():
            holders = sharding.tile_assignment_devices()
            found[position] = Tiling(sharding.tile_assignment_dimensions(), list(holders))
        elif versions.is_on_one_device(proto):
            found[position] = Tiling((), list(proto.tile_assignment_devices))
    return found


def _placed(executable: Executable, column: Sequence[Any], tiling: Tiling) -> Any:
    devices, shards = executable.devices, []
    for number, device in enumerate(devices):
        whole = column[number % len(column)]
        partition = number % executable.partitions
        own = np.zeros(0, bool) if whole is None else tiling.cut(whole, partition)
        shards.append(jax.device_put(own, device))
    if len(shards) == 1:
        return shards[0]
    # Each device's array is a shard of one that only claims to be the same on all.
    mesh = jax.sharding.Mesh(np.array(devices), "d")
    everywhere = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
    return jax.make_array_from_single_device_arrays(shards[0].shape, everywhere, shards)
