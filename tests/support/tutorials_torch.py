"""PyTorch programs as its tutorials write them, each with torch's own eager result."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

from support.programs import Program


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.conv2 = nn.Conv2d(4, 8, 3)
        self.dropout = nn.Dropout(0.25)
        self.fc1 = nn.Linear(8 * 4 * 4, 16)
        self.fc2 = nn.Linear(16, 10)

    def forward(self, x):
        x = F.relu(self.norm(self.conv1(x)))
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = torch.flatten(self.dropout(x), 1)
        x = F.relu(self.fc1(x))
        return F.log_softmax(self.fc2(x), dim=1)


class PositionalEncoding(nn.Module):
    def __init__(self, d_model, max_len=16):
        super().__init__()
        position = torch.arange(max_len).unsqueeze(1)
        div_term = torch.exp(torch.arange(0, d_model, 2) * (-math.log(10000.0) / d_model))
        pe = torch.zeros(max_len, 1, d_model)
        pe[:, 0, 0::2] = torch.sin(position * div_term)
        pe[:, 0, 1::2] = torch.cos(position * div_term)
        self.register_buffer("pe", pe)

    def forward(self, x):
        return x + self.pe[: x.size(0)]


class TransformerModel(nn.Module):
    def __init__(self, ntoken=20, d_model=8):
        super().__init__()
        self.d_model = d_model
        self.embedding = nn.Embedding(ntoken, d_model)
        self.pos_encoder = PositionalEncoding(d_model)
        layer = nn.TransformerEncoderLayer(d_model, 2, 16, dropout=0.1)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.decoder = nn.Linear(d_model, ntoken)
        self.decoder.weight = self.embedding.weight

    def forward(self, src):
        src = self.pos_encoder(self.embedding(src) * math.sqrt(self.d_model))
        mask = nn.Transformer.generate_square_subsequent_mask(len(src)).to(src.device)
        return self.decoder(self.encoder(src, mask))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = nn.Embedding(9, 6)
        self.lstm = nn.LSTM(6, 6)
        self.hidden2tag = nn.Linear(6, 3)

    def forward(self, sentence):
        embeds = self.word_embeddings(sentence)
        lstm_out, _ = self.lstm(embeds.view(len(sentence), 1, -1))
        return F.log_softmax(self.hidden2tag(lstm_out.view(len(sentence), -1)), dim=1)


def _program(source, *args):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_map(torch.Tensor.numpy, source(*args))
    return Program(source, args, expected)


def cnn():
    torch.manual_seed(0)
    return _program(Net().eval(), torch.randn(2, 1, 12, 12))


def transformer():
    torch.manual_seed(0)
    return _program(TransformerModel().eval(), torch.randint(20, (5, 2)))


def lstm():
    torch.manual_seed(0)
    return _program(Tagger(), torch.tensor([0, 1, 2, 3, 4]))


def masked_select():
    def confident(scores, threshold):
        probabilities = torch.sigmoid(scores)
        kept = torch.masked_select(probabilities, probabilities > threshold)
        return {"kept": kept, "mean": kept.mean()}

    torch.manual_seed(0)
    return _program(confident, torch.randn(3, 4), 0.5)


def training_step():
    def train_step(model, optimizer, x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            return loss.detach(), F.cross_entropy(model(x), y)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    args = (model, optimizer, torch.randn(6, 4, 4), torch.randint(3, (6,)))
    return Program(train_step, args, tuple(x.numpy() for x in train_step(*copy.deepcopy(args))))


def exported():
    eager = cnn()
    return Program(torch.export.export(eager.source, eager.args), eager.args, eager.expected)


PROGRAMS = {
    f"torch_{make.__name__}": make
    for make in (cnn, transformer, lstm, masked_select, training_step, exported)
}
