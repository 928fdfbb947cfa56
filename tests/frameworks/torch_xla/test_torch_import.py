"""What happens when it is hlo-lab that imports torch_xla."""

import os

from support import python

UNSET = {key: value for key, value in os.environ.items() if not key.startswith(("PJRT_", "TPU_"))}

# The files of one TPU chip stand in for /sys, and any use of the network is an error.
ON_A_MOCK_TPU_HOST = """
import glob, logging, os, socket, torch, hlo_lab as hl
from unittest import mock

real, asked = glob.glob, []
glob.glob = lambda x, **options: [{vendor!r}] if x.startswith("/sys/bus/pci") else real(x, **options)
refusal = mock.Mock(side_effect=AssertionError("the network was used"))
socket.socket.connect = socket.getaddrinfo = refusal

def settings():
    return dict(os.environ), torch.nn.GRU, logging.root.handlers[:]

import torch._dynamo
before = settings()
print(hl.run(torch.nn.ReLU(), args=(torch.tensor([-1.0, 2]),), on="reference").result)
assert settings() == before and not refusal.called

import torch_xla
assert torch_xla._internal.tpu.num_available_chips() == 1
y = torch.ones(2, device="xla") * 2
torch_xla.sync()
print(torch_xla.real_devices(), y.tolist())
"""


def test_with_no_device_chosen_it_starts_on_the_cpu_and_asks_no_server(tmp_path):
    (tmp_path / "vendor").write_text("0x1ae0")
    (tmp_path / "device").write_text("0x005e")
    code = ON_A_MOCK_TPU_HOST.format(vendor=str(tmp_path / "vendor"))
    assert python(code, env=UNSET).splitlines() == ["[0. 2.]", "['CPU:0'] [2.0, 2.0]"]


def test_without_torch_xla_the_error_says_what_to_install():
    code = """
import sys, torch, hlo_lab as hl
sys.modules["torch_xla"] = None
try:
    hl.load(torch.nn.ReLU(), args=(torch.ones(2),))
except hl.HloLabError as error:
    print(error)
"""
    assert "pip install 'torch-xla==2." in python(code)
