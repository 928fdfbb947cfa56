import copy

import torch

import hlo_lab as hl


def test_two_models_keep_their_weights_and_the_line_that_differs_is_named():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 2))
    narrow, x = copy.deepcopy(model).bfloat16(), torch.randn(3, 4)
    assert not hl.compare(lambda x: narrow(x.bfloat16()), against=model, args=(x,)).is_alarm

    def scaled(x):
        return model[2](model[1](model[0](x)) * 2)

    found = hl.locate(hl.compare(scaled, against=model, args=(x,)))
    assert found.first[0].source.line == scaled.__code__.co_firstlineno + 1
    assert found.module[found.instruction].opcode == "multiply"
