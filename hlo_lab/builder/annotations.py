"""What an instruction carries beside its meaning: metadata, sharding and frontend attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.encoding import quoted, require_one_value
from hlo_lab.ir.frames import Source
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.shardings import sharding_fault, shardings
from hlo_lab.ops.faults import Invalid

NOTE_KEYWORDS = ("op_name", "op_type", "sharding", "frontend_attributes")

_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.\-]*")


@dataclass(frozen=True)
class Notes:
    op_name: str = ""
    op_type: str = ""
    sharding: str = ""
    frontend_attributes: Mapping[str, str] = field(default_factory=dict)

    def within(self, given: Mapping[str, object]) -> Notes:
        """Names nest, frontend attributes add up, and of the rest the innermost holds."""
        op_name, op_type, sharding = (_text(key, given.get(key)) for key in NOTE_KEYWORDS[:3])
        if sharding:
            sharding = sharding if sharding.startswith("{") else f"{{{sharding}}}"
            require_one_value("sharding", sharding)
            if shardings(sharding) is None:
                wanted = "a sharding such as {replicated} or {devices=[2,1]<=[2]}"
                raise Invalid(f"needs {wanted}, but has {sharding}")
        return Notes(
            "/".join(filter(None, (self.op_name, op_name))),
            op_type or self.op_type,
            sharding or self.sharding,
            {**self.frontend_attributes, **_pairs(given.get("frontend_attributes"))},
        )

    def metadata(self, source: Source) -> str:
        texts = {"op_type": self.op_type, "op_name": self.op_name, "source_file": source.file}
        parts = [f"{key}={quoted(text)}" for key, text in texts.items() if text]
        return f"{{{' '.join(parts)} source_line={source.line}}}"

    def on_result(self, shape: Shape) -> dict[str, str]:
        """The attributes that go on a call's result, and not on the steps that lead to it."""
        attributes = {}
        if self.sharding:
            if fault := sharding_fault(self.sharding, shape):
                raise Invalid(fault)
            attributes["sharding"] = self.sharding
        if self.frontend_attributes:
            pairs = (f"{key}={quoted(text)}" for key, text in self.frontend_attributes.items())
            attributes["frontend_attributes"] = f"{{{','.join(pairs)}}}"
        return attributes


def _text(key: str, given: object) -> str:
    if given is not None and not isinstance(given, str):
        raise Invalid(f"needs a string as {key}, but has {brief(given)}")
    return given or ""


def _pairs(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Invalid(f"needs a dict as frontend_attributes, but has {brief(given)}")
    for key in given:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            wanted = "letters, digits, _, . and -, starting with a letter or _"
            raise Invalid(f"needs keys of {wanted}, in frontend_attributes, but has {brief(key)}")
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in given.items()}
