"""Matrix factorisation by block coordinate descent, with the items' factors in the table.

A rank has its own users. The items come to it a slice at a time, and each rank starts at another
slice, so that two seldom change the same rows at once.

mpirun -n 2 python examples/factorise.py
"""

import numpy as np
from scipy import sparse

import hpcml

USERS, ITEMS, RANK, SLICES, NOISE, PENALTY = 2003, 499, 5, 8, 0.1, 0.1


def ratings_of(users, random):
    """A fifth of a planted matrix, with noise."""
    planted = np.random.default_rng(0).normal(size=(USERS + ITEMS, RANK))
    values = planted[users] @ planted[USERS:].T + NOISE * random.normal(size=(len(users), ITEMS))
    return sparse.csr_array(values * (random.random(values.shape) < 0.2))


def best_change(ratings, own, others, pull):
    """For each row of `own`, with `others` fixed: least squares, held back by `pull`."""
    seen = ratings.astype(bool).astype(float)
    grams = (seen @ (others[:, :, None] * others[:, None]).reshape(len(others), -1)).reshape(
        -1, RANK, RANK
    )
    slopes = ratings @ others - np.einsum("ijk,ik->ij", grams, own) - PENALTY * own
    return np.linalg.solve(grams + pull * np.eye(RANK), slopes[..., None])[..., 0]


def first_rows(keys):
    return np.random.default_rng(keys[0]).normal(size=(len(keys), RANK))


with hpcml.Table(ITEMS, RANK, start=first_rows) as table:
    random, own = np.random.default_rng(1 + table.rank), np.arange(table.rank, USERS, table.ranks)
    ratings, users = ratings_of(own, random), np.zeros((len(own), RANK))
    slices, first = np.array_split(np.arange(ITEMS), SLICES), SLICES * table.rank // table.ranks
    items = table.get(range(ITEMS))
    for _ in range(30):
        users += best_change(ratings, users, items, PENALTY)
        for keys, rows in table.stream(slices[first:] + slices[:first], keys_of=lambda keys: keys):
            change = best_change(ratings[:, keys].T, rows, users, PENALTY) / table.ranks
            table.add(keys, change)
            items[keys] = rows + change
        table.clock()
    table.barrier()
    test = ratings_of(own, random).tocoo()
    errors = np.vecdot(users[test.row], table.get(test.col)) - test.data
    print(f"test RMSE {np.sqrt(np.mean(errors**2)):.3f}")
