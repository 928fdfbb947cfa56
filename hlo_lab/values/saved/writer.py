"""Writes a run as one ZIP file."""

import json
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import PathLike, require_not_input, require_writable, writing
from hlo_lab.values.dtypes import element_type_of
from hlo_lab.values.per_device import PerDevice
from hlo_lab.values.result import Run
from hlo_lab.values.saved import FORMAT, MANIFEST, MODULE, VERSION


def target_of(path: PathLike) -> Path:
    """Says before a long run whether its result would have nowhere to go."""
    return require_writable(path)


def write_run(run: Run, target: Path) -> Path:
    assert run.module
    require_not_input([target], [run.module.document.path])
    with writing(target) as file:
        if file.isatty():
            raise HloLabError(f"Cannot write {target}: it is a terminal, and a run is a ZIP file.")
        with zipfile.ZipFile(file, "w") as archive:
            _write(run, archive)
    return target


def _write(run: Run, archive: zipfile.ZipFile) -> None:
    assert run.module
    members: dict[int, str] = {}

    def node(value: Any) -> object:
        if value is None:
            return None
        if isinstance(value, PerDevice):
            return {"per_device": [node(each) for each in value.values]}
        if isinstance(value, tuple | list):
            return [node(each) for each in value]
        if id(value) not in members:
            members[id(value)] = f"arrays/{len(members)}.bin"
            with archive.open(members[id(value)], "w", force_zip64=True) as member:
                member.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        kind = element_type_of(value.dtype)
        return {"type": kind, "sizes": list(value.shape), "data": members[id(value)]}

    now = datetime.now(UTC).isoformat(timespec="seconds")
    version = sys.modules["hlo_lab"].__version__
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "backend": run.backend,
        "details": {"saved": now, "hlo_lab": version, **run.details},
        "notes": list(run.notes),
        "seed": run.seed,
        "inputs": node(run.inputs),
        "constants": {name: node(value) for name, value in run.constants.items()},
        "shapes": [
            {"type": x.element_type, "bounds": x.dimensions, "dynamic": x.dynamic}
            for x in run.shapes
        ],
        "outputs": node(run.per_device),
        "values": {name: node(value) for name, value in run.values.items()},
    }
    text = run.module.to_text().encode(errors="replace")
    archive.writestr(MODULE, text, zipfile.ZIP_DEFLATED)
    archive.writestr(MANIFEST, json.dumps(manifest, indent=1), zipfile.ZIP_DEFLATED)
