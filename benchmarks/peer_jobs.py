"""python peer_jobs.py NAME ARGUMENT...: a peer's job as its user would script it.

Each goes from a file to a saved model, and imports only what it needs.
"""

import json
import sys
import time
from typing import Any


def _save(path: str, **arrays: Any) -> None:
    import numpy as np

    with open(path, "wb") as file:
        np.savez(file, **arrays)


def _table(path: str, labels: str) -> tuple[Any, Any]:
    """`labels` is a .npy file, or the column of a Parquet file."""
    import numpy as np

    if path.endswith(".npy"):
        return np.load(path), np.load(labels)
    import pandas as pd

    frame = pd.read_parquet(path)
    features = frame.drop(columns=["label", "delay"])
    return features.astype({"origin": "category", "destination": "category"}), frame[labels]


def gensim(text: str, output: str, options: dict) -> None:
    from gensim.models import Word2Vec

    model = Word2Vec(corpus_file=text, sg=1, min_count=1, **options)
    model.wv.save_word2vec_format(output, binary=True)


def fasttext(text: str, output: str, options: dict) -> None:
    import fasttext
    from gensim.models import KeyedVectors

    began = time.perf_counter()
    model = fasttext.train_unsupervised(
        text, maxn=0, bucket=0, minCount=1, t=1e-3, verbose=0, **options
    )
    print(time.perf_counter() - began)
    vectors = KeyedVectors(model.dim)
    vectors.add_vectors(model.words, model.get_input_matrix())
    vectors.save_word2vec_format(output, binary=True)


def vw(*words: str) -> None:
    from vowpalwabbit import pyvw

    pyvw.Workspace(" ".join(words)).finish()


def lightgbm(path: str, labels: str, output: str, options: dict) -> None:
    import lightgbm

    data = lightgbm.Dataset(*_table(path, labels))
    lightgbm.train(options | {"verbose": -1}, data).save_model(output)


def xgboost(path: str, labels: str, output: str, options: dict) -> None:
    import xgboost

    data = xgboost.QuantileDMatrix(
        *_table(path, labels), enable_categorical=True, nthread=options["nthread"]
    )
    rounds = options.pop("rounds")
    xgboost.train(options | {"grow_policy": "lossguide", "max_depth": 0}, data, rounds).save_model(
        output
    )


def sklearn(name: str, path: str, labels: str, output: str, options: dict) -> None:
    from sklearn.datasets import load_svmlight_file
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression, Ridge

    features, targets = _table(path, labels) if path.endswith(".npy") else load_svmlight_file(path)
    model = {"logistic": LogisticRegression, "ridge": Ridge, "pca": PCA}[name](**options)
    model.fit(features, targets)
    if name == "pca":
        _save(output, variances=model.explained_variance_, components=model.components_)
    else:
        _save(output, weights=model.coef_, intercept=model.intercept_)


if __name__ == "__main__":
    globals()[sys.argv[1]](*(json.loads(word) if word[0] == "{" else word for word in sys.argv[2:]))
