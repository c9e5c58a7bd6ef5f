import pytest

from hpcml.errors import InputError
from hpcml.lda.settings import LdaSettings
from hpcml.settings import Size


@pytest.mark.parametrize(
    ("text", "size"), [("1G", 2**30), ("1.5gib", 3 * 2**29), ("512 MB", 2**29), (4096, 4096)]
)
def test_sizes(text, size):
    assert Size(text) == size


@pytest.mark.parametrize(
    "wrong",
    [
        {"topics": 0},
        {"topics": 2.5},
        {"topics": None},
        {"topics": 10**9},
        {"alpha": float("nan")},
        {"beta": -1},
        {"sync": "fast"},
        {"memory": "lots"},
        {"holdout": 1},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=f"--{next(iter(wrong))} must be"):
        LdaSettings.of(wrong)
