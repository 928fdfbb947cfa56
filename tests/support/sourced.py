"""A user's two Python files, with secrets beside their functions, and a dump that names them."""

import base64
import gzip
import html
import re

SECRET = "hunter2"
MODEL = f'''TOKEN = "{SECRET} above"


class Layer:
    key = "{SECRET} in the class"

    def apply(self, w, x):
        # </script><img src=x onerror="window.attacked = 1">
        h = x @ w
        return exp(h)

    def unused(self):
        return "{SECRET} below"
'''
TRAIN = (
    f"# {SECRET}\n" * 3
    + "def step(w, x):\n    y = Layer().apply(w, x)\n"
    + "    # A long comment.\n" * 36
    + f"    z = -y\n    return repeat(sqrt, z)\nprint('{SECRET}')\n"
)
DOT, EXP, NEGATE, LOOP = ("model.py", 9), ("model.py", 10), ("train.py", 42), ("train.py", 43)


def _at(file, line):
    return f'metadata={{op_name="step/op" source_file="/job/{file}" source_line={line}}}'


DUMP = f"""HloModule step

fused {{
  a = f32[4,4] parameter(0)
  b = f32[4,4] parameter(1)
  product = f32[4,4] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {_at(*DOT)}
  ROOT raised = f32[4,4] exponential(product), {_at(*EXP)}
}}

body {{
  state = f32[4,4] parameter(0)
  ROOT root = f32[4,4] sqrt(state), {_at(*LOOP)}
}}

condition {{
  unread = f32[4,4] parameter(0)
  ROOT never = pred[] constant(false)
}}

ENTRY main {{
  w = f32[4,4] parameter(0)
  x = f32[4,4] parameter(1)
  layer = f32[4,4] fusion(x, w), kind=kOutput, calls=fused, {_at(*EXP)}
  negated = f32[4,4] negate(layer), {_at(*NEGATE)}
  again = f32[4,4] abs(negated), {_at(*NEGATE)}
  ROOT loop = f32[4,4] while(again), condition=condition, body=body, {_at(*LOOP)}
}}
"""


def write_sources(folder):
    (folder / "model.py").write_text(MODEL)
    (folder / "train.py").write_text(TRAIN)
    return folder


def decoded(saved):
    """A saved text, followed by all that is packed inside it, however deep."""
    text = html.unescape(saved)
    packed = re.findall(r"H4sI[\w+/=]{16,}", text)
    inner = [gzip.decompress(base64.b64decode(part)).decode() for part in packed]
    pictures = re.findall(r"svg\+xml;base64,([\w+/=]{16,})", text)
    inner += [base64.b64decode(part).decode() for part in pictures]
    return "\n".join([text, *map(decoded, inner)])
