"""Predicting with boosted trees, against LightGBM with the same trees."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lightgbm

import hpcml
from benchmarks.measure import at_least, row, run_hpcml, table_head, timed
from benchmarks.trees import cases


def measure(folder: Path) -> Iterator[str]:
    yield table_head(
        "the test rows, from Python; the best of 3", "threads", "LightGBM", "hpcml", "lead"
    )
    for case in cases():
        run_hpcml(*case.words(folder / "run"), cores=2)
        model = hpcml.load(folder / "run")
        booster = lightgbm.Booster(model_str=model.to_lightgbm())
        for threads in (1, 2):
            model.set_params(threads=threads)
            theirs, ours = (
                min(timed(predict, case.test)[0] for _ in range(3))
                for predict in (partial(booster.predict, num_threads=threads), model.predict_proba)
            )
            yield row(
                case.name.partition(" (")[0],
                threads,
                f"{theirs:.3f} s",
                f"{ours:.3f} s",
                at_least(theirs / ours, 2),
            )
