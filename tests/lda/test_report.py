import json
import os
import re
import shutil
import subprocess

import pytest

from hpcml.lda.analysis.report import write_report
from hpcml.parallel.world import World
from tests.data.test_formats import table
from tests.helpers import THEMES, fit, hpcml, zipf_documents

ATTACK = (
    "</script><script>document.title='taken'</script><img/src=x/onerror=document.title='taken'>"
)


def rendered(page, fragment=""):
    profile = f"--user-data-dir={page.with_name('profile')}"
    quiet = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    command = [shutil.which("chromium"), *quiet, profile, *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(
        [*command, "--dump-dom", page.as_uri() + fragment],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    return dom.partition('<script id="data"')[0]


def test_the_page_holds_each_topics_words_and_best_documents(trained):
    page = hpcml("lda", "report", trained, ranks=2).stdout
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])
    assert len(data["ranks"]) == 2 and "perplexity" in data["steps"][-1]
    assert sum(topic["share"] for topic in data["topics"]) == pytest.approx(1, abs=1e-3)
    for topic in data["topics"]:
        assert topic["npmi"] > 0.5 and len(topic["documents"]) == 3
        for document in topic["documents"]:
            assert set(topic["words"][:7]) == set(THEMES[document % 4])
            assert data["documents"][str(document)][0] == str(document + 1)


@pytest.mark.browser
def test_users_text_stays_text_in_a_browser(tmp_path):
    (tmp_path / "t.csv").write_text(
        table([["id", "text"], [ATTACK, f"{ATTACK} <!-- {{{{data}}}}"]])
    )
    write_report(
        fit(tmp_path / "t.csv", tmp_path / "run", topics=1, sweeps=2),
        tmp_path / "page.html",
        World(),
    )
    dom = rendered(tmp_path / "page.html")
    assert "<title>Topics of run</title>" in dom and "<img" not in dom
    assert dom.count("&lt;/script&gt;&lt;script&gt;") == 3  # a top word, an id and an excerpt


@pytest.mark.browser
def test_ten_thousand_topics_are_paged_and_searched(tmp_path):
    model = fit([*zipf_documents(900), ["needle"]], tmp_path / "run", topics=10_000, sweeps=2)
    write_report(model, page := tmp_path / "page.html", World())
    dom = rendered(page)
    assert dom.count("<details>") == 100 and "10,000 of 10,000 topics" in dom and "<polyline" in dom
    found = rendered(page, "#need")
    assert "1 of 10,000 topics" in found and "needle" in found
