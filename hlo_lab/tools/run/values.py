"""Values on the command line: JSON and .npz in, JSON out."""

import contextlib
import json
import math
import shlex
import zipfile
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hlo_lab.backends.arguments import Constants
from hlo_lab.backends.reference.settings import Filling
from hlo_lab.backends.reference.trace import Trace
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla.settings import PLATFORMS, Xla
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.report.arrays import real_shape
from hlo_lab.values.dtypes import widened


def run_options(arguments: Namespace, module: Module) -> dict[str, Any]:
    """What `run` and `trace` both take."""
    return {
        "inputs": _read_inputs(arguments.inputs, module),
        "constants": _read_constants(arguments.constants),
        "seed": arguments.seed,
        **({} if arguments.timeout is None else {"timeout": arguments.timeout}),
    }


def read_padding(argument: str) -> Filling:
    try:
        return "random" if argument == "random" else float(argument)
    except ValueError:
        raise HloLabError(f"--padding takes a number or random, not {argument!r}.") from None


def backend_named(text: str) -> str | Xla:
    """`cpu disable_passes=fusion` is an `Xla`. Any other text stays as it is."""
    platform, _, rest = text.strip().partition(" ")
    if platform not in PLATFORMS or not rest:
        return text
    try:
        pairs = [each.partition("=") for each in shlex.split(rest)]
    except ValueError as error:
        raise HloLabError(f"--on {text!r}: {error}.") from None
    if bare := [key for key, sign, _ in pairs if not sign]:
        raise HloLabError(f"--on takes settings as name=value, but {text!r} has {bare[0]!r}.")
    given = {key: value for key, _, value in pairs}
    fields: dict[str, Any] = {k: given.pop(k) for k in ("disable_passes", "python") if k in given}
    if "devices" in given:
        fields["devices"] = _typed(given.pop("devices"))
    return Xla(platform, options={key: _typed(each) for key, each in given.items()}, **fields)


def _typed(text: str) -> bool | int | float | str:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text.lower()), bool | int | float):
            return value
    return text


def _read_inputs(argument: str | None, module: Module) -> list[object] | None:
    """A list; an object with the list under "inputs"; or values by parameter name."""
    if argument is None:
        return None
    given = _read("--inputs", argument)
    if isinstance(given, dict):
        names = [each.name for each in module.entry.parameters]
        for keys in (names, [f"arr_{number}" for number in range(len(names))]):
            if set(keys) == set(given):
                return [given[key] for key in keys]
        if "inputs" not in given:
            raise HloLabError(
                f"--inputs has {listing(list(given)) or 'nothing'}, "
                f"but the parameters are {listing(names) or 'none'}."
            )
        given = given["inputs"]
    if not isinstance(given, list):
        raise HloLabError("--inputs must be a list with one value for each parameter.")
    return given


def _read_constants(argument: str | None) -> Constants:
    if argument is None:
        return None
    if argument == "random":
        return "random"
    given = _read("--constants", argument)
    if not isinstance(given, dict):
        raise HloLabError("--constants must be the word random, or values by name.")
    return given


def run_as_json(run: Run) -> dict[str, Any]:
    return {
        "module": run.module_name,
        "backend": run.backend,
        "outputs": _value(tuple(run.outputs)),
        **({"per_device": _value(tuple(map(tuple, run.per_device)))} if run.per_device[1:] else {}),
        "shapes": list(map(real_shape, run.shapes, run.outputs)),
        "notes": list(run.notes),
    }


def trace_as_json(trace: Trace, shown: list[str]) -> dict[str, Any]:
    return {
        "module": trace.name,
        "outputs": _value(tuple(trace.outputs)),
        "findings": [asdict(each) for each in trace.findings],
        "first_nan": trace.first_nan and trace.first_nan.instruction,
        "first_inf": trace.first_inf and trace.first_inf.instruction,
        "values": {name: _value(tuple(trace.history(name))) for name in shown},
        "notes": list(trace.notes),
    }


def _value(value: Any) -> object:
    if isinstance(value, tuple):
        return [_value(each) for each in value]
    if isinstance(value, np.ndarray):
        return strict(widened(value).tolist())
    return None if value is None else repr(value)


def _read(flag: str, argument: str) -> Any:
    try:
        if argument.lstrip().startswith(("[", "{")):
            return json.loads(argument)
        if zipfile.is_zipfile(argument):
            with np.load(argument, allow_pickle=False) as archive:
                return dict(archive)
        return json.loads(Path(argument).read_bytes())
    except OSError as error:
        raise HloLabError(
            f"{flag}: cannot read {shorten(argument, 80)}: {error.strerror}."
        ) from None
    except (ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise HloLabError(f"{flag}: {shorten(argument, 80)} is not JSON or .npz: {error}") from None


def strict(value: object) -> object:
    """JSON has no NaN, infinity or complex number."""
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return [strict(each) for each in value]
    if isinstance(value, complex):
        return [strict(value.real), strict(value.imag)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
