"""Reads the values that a command is given, as JSON or .npz, and writes values as JSON."""

import json
import math
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from hlo_lab.backends.arguments import Constants
from hlo_lab.inputs.files import decode
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.values.dtypes import widened


def run_options(arguments: Namespace, module: Module) -> dict[str, Any]:
    """The keywords of `hl.run` that the flags of `commands.add_values` stand for."""
    return {
        "inputs": _read_inputs(arguments.inputs, module),
        "constants": _read_constants(arguments.constants),
        "seed": arguments.seed,
        **({} if arguments.timeout is None else {"timeout": arguments.timeout}),
    }


def _read_inputs(argument: str | None, module: Module) -> list[object] | None:
    """A list; an object with the list under "inputs"; or values by parameter name."""
    if argument is None:
        return None
    given = _read("--inputs", argument)
    if isinstance(given, dict):
        names = [parameter.name for parameter in module.entry.parameters]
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


def json_value(value: Any) -> object:
    """An array, a token or a tuple of them, as nested lists. A summary becomes its text."""
    if isinstance(value, tuple | list):
        return [json_value(element) for element in value]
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
        return json.loads(decode(Path(argument).read_bytes()))
    except OSError as error:
        raise HloLabError(
            f"{flag}: cannot read {shorten(argument, 80)}: {error.strerror}."
        ) from None
    except (ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise HloLabError(f"{flag}: {shorten(argument, 80)} is not JSON or .npz: {error}") from None


def strict(value: object) -> object:
    """Spells out NaNs, infinities and complex numbers, which JSON does not have."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    if isinstance(value, complex):
        return [strict(value.real), strict(value.imag)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
