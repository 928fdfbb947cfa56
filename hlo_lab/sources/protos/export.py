"""Writes a module as an `HloModuleProto`, with all of its header."""

import math

from hlo_lab.ir.module import Module
from hlo_lab.runtime import conversions, headers
from hlo_lab.sources.protos.schema import MESSAGES
from hlo_lab.sources.protos.wire import VARINT, delimited, tag, varint

_MOST_LISTED_DEVICES = 2**20


def to_proto(module: Module) -> bytes:
    counts = headers.counts_of(module)
    if min(counts) < 1 or not 1 < math.prod(counts) <= _MOST_LISTED_DEVICES:
        return conversions.to_proto(headers.pack(module, (*headers.COUNTS, *headers.NOT_IN_PROTO)))
    data = conversions.to_proto(headers.pack(module, headers.NOT_IN_PROTO))
    field = MESSAGES["HloModule"]["device_assignment"].number
    return data + delimited(field, _device_assignment(*counts))


def _device_assignment(replicas: int, partitions: int) -> bytes:
    """Device d is partition d % partitions of replica d // partitions."""
    fields = {name: field.number for name, field in MESSAGES["DeviceAssignment"].items()}
    ids = MESSAGES["ComputationDevice"]["replica_device_ids"].number
    parts = [
        tag(fields["replica_count"], VARINT) + varint(replicas),
        tag(fields["computation_count"], VARINT) + varint(partitions),
    ]
    for partition in range(partitions):
        devices = b"".join(map(varint, range(partition, replicas * partitions, partitions)))
        parts.append(delimited(fields["computation_devices"], delimited(ids, devices)))
    return b"".join(parts)
