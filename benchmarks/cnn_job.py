"""python cnn_job.py OPTIONS: the example's network, by hpcml or by DistributedDataParallel.

Rank 0 prints the final accuracy, and the seconds of training after which it had the goal's. Its
copies of the model are scored afterwards, so that scoring takes no time.
"""

import copy
import json
import os
import sys
import time
from pathlib import Path

import torch
from mpi4py import MPI
from torch.nn.functional import cross_entropy

import hpcml

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import cnn

_COPIES_AN_EPOCH = 12


def main(data: str, epochs: int, goal: float = 0, master: str = "127.0.0.1", **options) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rank, ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    images, labels = (each[rank::ranks] for each in cnn.read(Path(data), "train"))
    model = network = cnn.network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, max(epochs - 1, 1))
    if options.get("mode") == "ddp":
        os.environ.update(MASTER_ADDR=master, MASTER_PORT="29517")
        torch.distributed.init_process_group("gloo", rank=rank, world_size=ranks)
        network = torch.nn.parallel.DistributedDataParallel(model)
        every_epoch = range
        every_batch = iter
    else:
        job = hpcml.Distributed(model, optimizer, **options)
        every_epoch, every_batch = job.epochs, job.batches
    copies, began = [], time.perf_counter()
    for _ in every_epoch(epochs):
        batches = torch.randperm(len(images)).split(64)
        for index, batch in enumerate(every_batch(batches), 1):
            optimizer.zero_grad()
            cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
            if goal and rank == 0 and index % (len(batches) // _COPIES_AN_EPOCH) == 0:
                copies.append((time.perf_counter() - began, copy.deepcopy(model)))
        decay.step()
    seconds = time.perf_counter() - began
    if rank == 0:
        test = cnn.read(Path(data), "t10k")
        reached = next((at for at, each in copies if cnn.accuracy(each, *test) >= goal), None)
        print(
            json.dumps(
                {"seconds": seconds, "reached": reached, "accuracy": cnn.accuracy(model, *test)}
            )
        )


main(**json.loads(Path(sys.argv[1]).read_text()))
