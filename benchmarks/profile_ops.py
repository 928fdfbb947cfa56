"""Times a profile of a million events to `.ops`, against a bare walk of it with `ProfileData`.

The events are those of a real CPU profile, with all their stats, repeated along the time axis.
"""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.profiler import ProfileData
from timing import median_ratio, seconds

import hlo_lab as hl
from hlo_lab.inputs.protos.wire import Message, delimited, read_varint, tag, varint

EVENTS, MOST_TIME = 1_000_000, 2


@jax.jit
def step(x: jax.Array) -> jax.Array:
    def layer(y: jax.Array, _: None) -> tuple[jax.Array, None]:
        for _layer in range(8):
            y = jax.nn.softmax(jnp.tanh(y @ x) + y)
        return y, None

    return jax.lax.scan(layer, x, length=10)[0]


def recorded(folder: str) -> bytes:
    x = jnp.ones((128, 128))
    step(x).block_until_ready()
    with jax.profiler.trace(folder):
        step(x).block_until_ready()
    return next(Path(folder).rglob("*.xplane.pb")).read_bytes()


def repeated(xspace: bytes, period_ps: int = 10**12) -> bytes:
    """A field that is given twice has its last value, so a new offset is appended to each event."""
    planes = [Message("XPlane", each) for each in Message("XSpace", xspace).numbered(1)]
    lines = [[Message("XLine", each) for each in plane.numbered(3)] for plane in planes]
    copies = -(-EVENTS // sum(len(line.numbered(4)) for own in lines for line in own))

    def longer(line: Message) -> bytes:
        events = [(bytes(x), Message("XEvent", x).numbered(2)) for x in line.numbered(4)]
        starts = [(event, read_varint(offset[0], 0)[0]) for event, offset in events]
        return bytes(line.data) + b"".join(
            delimited(4, event + tag(2, 0) + varint(start + copy * period_ps))
            for copy in range(1, copies)
            for event, start in starts
        )

    def rebuilt(plane: Message, own: list[Message]) -> bytes:
        kept = (delimited(number, x) for number in (2, 4, 5, 6) for x in plane.numbered(number))
        return b"".join([*kept, *(delimited(3, longer(line)) for line in own)])

    return b"".join(delimited(1, rebuilt(*each)) for each in zip(planes, lines, strict=True))


def walk(path: Path) -> int:
    """Reads no stat, though an op cannot be told without them."""
    count = 0
    for plane in ProfileData.from_file(str(path)).planes:
        for line in plane.lines:
            for event in line.events:
                event.name, event.start_ns, event.duration_ns  # noqa: B018
                count += 1
    return count


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.xplane.pb")
        path.write_bytes(repeated(recorded(folder)))
        # This also starts the worker, which prints the embedded module.
        first = hl.load_profile(path)
        count, ops = walk(path), first.ops
        assert len(first.events) == count
        assert ops["opcode"].notna().all()
        ratio = median_ratio(
            lambda: seconds(lambda: hl.load_profile(path).ops), lambda: seconds(walk, path), 7
        )
        print(
            f"jax {jax.__version__}: {count:,} events, {ops['count'].sum():,} of them ops, "
            f"{path.stat().st_size / 1e6:.0f} MB: .ops takes {ratio:.2f} times a bare walk"
        )
    return int(ratio > MOST_TIME)


if __name__ == "__main__":
    sys.exit(main())
