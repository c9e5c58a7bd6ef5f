"""An LSTM that predicts a text's next byte. The lines for hpcml are marked.

mpirun -n 2 python examples/lstm.py book.txt --mode ssp
"""

import argparse
import math
from pathlib import Path

import torch
from torch import nn

import hpcml  # hpcml

LENGTH = 64


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.output = nn.Embedding(256, 32), nn.Linear(128, 256)
        self.lstm = nn.LSTM(32, 128, batch_first=True)

    def forward(self, pieces):
        """The mean loss in nats."""
        scores = self.output(self.lstm(self.embedding(pieces[:, :-1]))[0])
        return nn.functional.cross_entropy(scores.transpose(1, 2), pieces[:, 1:])


def main(text, epochs, **options):
    data = torch.frombuffer(bytearray(text.read_bytes()), dtype=torch.uint8)
    pieces = data.long().unfold(0, LENGTH + 1, LENGTH)
    test, train = pieces.tensor_split([min(len(pieces) // 10, 1000)])
    model = LanguageModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    job = hpcml.Distributed(model, optimizer, **options)  # hpcml
    train = train[job.rank :: job.ranks]  # hpcml
    for _ in job.epochs(epochs):  # hpcml
        for batch in job.batches(train[torch.randperm(len(train))].split(16)):  # hpcml
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
    print(f"bits a byte {model(test).item() / math.log(2):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("text", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--mode", default="allreduce")
    parser.add_argument("--run")
    main(**vars(parser.parse_args()))
