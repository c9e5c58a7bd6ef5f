from pathlib import Path

import pandas as pd
import pytest

from hpcml.figures import NAMES
from tests.helpers import hpcml, write_documents, zipf_documents

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_a_figure_of_ones_own_text_has_bands_and_is_not_measured_twice(tmp_path):
    documents = [[word.replace("w", "word") for word in each] for each in zipf_documents(401)]
    text, output = write_documents(tmp_path / "$my$ text.txt", documents), tmp_path / "out"
    words = ["reproduce", "stores", "--scale", "quick", "--corpus", text, "-o", output]
    first = hpcml(*words, "--repeats", 2)
    points = pd.read_csv(output / "figures" / "06-stores.csv")
    dense = points.query("panel == 'Memory' and line == 'dense'")
    assert dense["seed"].tolist() == [0, 0, 1, 1] and set(dense["source"]) == {"computed"}
    assert (output / "figures" / "06-stores.png").read_bytes().startswith(b"\x89PNG")
    page = Path(first.stdout.strip()).read_text()
    assert "--repeats 2" in page and "$my$ text.txt: 401 documents" in page and "Knuth" in page
    assert first.stderr.count("lda train") == 4 and "lda train" not in hpcml(*words).stderr
    write_documents(text, documents[1:])
    assert hpcml(*words).stderr.count("lda train") == 2


def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path):
    words = ["reproduce", "--scale", "quick", "-o", tmp_path]
    assert "No such file" in hpcml(*words, "--text", "none.txt", status=2).stderr
    assert "cannot be imported" in hpcml(*words, "--sampler", "no:Such", status=2).stderr
    assert "without mpirun" in hpcml(*words, ranks=2, status=2).stderr
    (tmp_path / "README.md").write_text("mine")
    assert "would be lost" in hpcml(*words, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.long
def test_all_figures_at_the_quick_scale(tmp_path):
    sampler = f"{ROOT}/examples/own_sampler.py:PlainGibbs"
    hpcml("reproduce", "--scale", "quick", "-o", tmp_path, "--sampler", sampler, timeout=2400)
    page = (tmp_path / "README.md").read_text()
    tables = [pd.read_csv(path) for path in sorted(tmp_path.glob("figures/*.csv"))]
    assert page.count("](figures/") == 2 * len(tables) == 2 * len(NAMES) and " nan" not in page
    assert all(table[["x", "y"]].notna().all(axis=None) for table in tables)
    assert all(table["line"].str.contains("your own").any() for table in tables[:2])
    by_columns = tables[9].query("line == 'by columns'")["y"]
    assert by_columns.max() < 1.01 * by_columns.min()
    assert set(tables[3]["source"]) == {"simulated", "published"}
