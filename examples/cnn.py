"""A convolutional network on Fashion-MNIST (Zalando Research). The lines for hpcml are marked.

apt-get install dataset-fashion-mnist
mpirun -n 2 python examples/cnn.py --mode average
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import nn

import hpcml  # hpcml

DATA = Path("/usr/share/datasets/fashion-mnist")


def read(folder, part):
    def numbers(name, header):
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return numbers("images-idx3", 16).reshape(-1, 1, 28, 28) / 255, numbers("labels-idx1", 8).long()


def network():
    def stage(before, after):
        return (
            nn.Conv2d(before, after, 3, padding=1),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(after),
            nn.ReLU(),
        )

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *head).to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model, images, labels):
    model.eval()
    guesses = torch.cat([model(some).argmax(dim=1) for some in images.split(250)])
    model.train()
    return (guesses == labels).float().mean().item()


def main(data, epochs, **options):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, max(epochs - 1, 1))
    job = hpcml.Distributed(model, optimizer, state=[decay], **options)  # hpcml
    images, labels = (
        each[job.rank :: job.ranks].to(device) for each in read(data, "train")
    )  # hpcml
    for _ in job.epochs(epochs):  # hpcml
        for batch in job.batches(torch.randperm(len(images)).split(64)):  # hpcml
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        decay.step()
    print(f"accuracy {accuracy(model, *(each.to(device) for each in read(data, 't10k'))):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--mode", default="allreduce")
    parser.add_argument("--largest", type=float, default=1)
    parser.add_argument("--run")
    main(**vars(parser.parse_args()))
