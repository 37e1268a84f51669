import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from bdecf import InputError
from bdecf.cli.tables import print_metrics
from bdecf.report.page import Section, render
from bdecf.report.run import run_sections
from bdecf.report.verdict import verdict
from bdecf.training.run_folder import RunFolder
from tests.support import items_with_text, ratings, train

NASTY = "<script>alert(1)</script> $\\x$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_opens_offline_and_starts_with_the_verdict(run):
    page = Page(run / "report.html")
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert sum(link.startswith("data:image/svg") for link in page.links) == 18
    assert re.findall("<h2>(.*)</h2>", (run / "report.html").read_text("utf-8"))[0] == "Verdict"


@pytest.mark.parametrize("test", [True, False])
def test_users_text_stays_text(tmp_path, test):
    frame = ratings().assign(user=lambda rows: "<b>" + rows["user"])
    train(frame, tmp_path / "<i>", items=items_with_text().assign(title=NASTY), test=test)
    page = Page(tmp_path / "<i>" / "report.html")
    assert not page.tags & {"script", "b", "i"}
    assert NASTY in page.text


@pytest.mark.parametrize(
    ("better", "standing"), [(150, "beats"), (2, "cannot be told from"), (-150, "trails")]
)
def test_the_verdict_says_only_what_its_interval_shows(better, standing):
    cases = np.arange(400)
    hits = {"ensemble": 200 + better, "mean": 10, "als": 200, "learner": 100, "popularity": 20}
    ranks = {name: np.where(cases < count, 1, 50) for name, count in hits.items()}
    outcomes = pd.DataFrame(
        {f"{kind}/{name}": own for kind in ("sampled", "catalogue") for name, own in ranks.items()}
    )
    text = verdict(outcomes.assign(user=cases), ["learner"]).text
    assert f"The ensemble {standing} the best single model, als." in text


def test_the_first_section_is_the_last_periods_over_the_whole_catalogue(run):
    metrics = json.loads((run / "metrics.json").read_text())
    first, *others = run_sections(run)
    assert metrics["later"]["segments"]["returning"]["verdict"] in first.text
    assert f"the log after {metrics['test']['lists']['cut']}" in first.text
    assert [plot.title for plot in first.plots][1] == "NDCG@10 over the cuts"
    assert "sampled" not in f"{first.text}{[list(table) for table in first.tables]}"
    assert "Lists for a later visit" not in [section.title for section in others]


def test_a_run_without_a_test_still_opens_with_its_last_periods(timed_run):
    first, second, *_ = run_sections(timed_run)
    assert (first.title, second.title) == ("Lists for a later visit", "Verdict")


def test_no_control_character_reaches_the_page():
    table = pd.DataFrame({"\x1b[1muser": ["\x1b[31mred\x07\x9b"]})
    page = render("\x1b]0;", [Section("Data", "\x1b[2J", tables=[table])])
    assert page.replace("\n", "").isprintable()
    assert r"\x1b[31mred\x07\x9b" in page


def edits(value):
    """Copies with one part deleted or of another type. Of a table's rows, only the first."""
    yield from ("text", None, [], {})
    if isinstance(value, list) and value:
        yield from ([edited, *value[1:]] for edited in edits(value[0]))
    elif isinstance(value, dict):
        is_table = any(key == "ensemble" or "@" in key or key == "probability" for key in value)
        for key in list(value)[: 1 if is_table else None]:
            yield {name: own for name, own in value.items() if name != key}
            yield from (value | {key: edited} for edited in edits(value[key]))


def test_an_edited_metrics_file_gives_a_message(cli, run, tmp_path):
    copy, metrics = shutil.copytree(run, tmp_path / "run"), RunFolder(run).read_metrics()
    for edited, words in (
        ([], "damaged at its top"),
        (metrics | {"test": metrics["test"] | {"confidence": 3}}, "damaged at test.confidence"),
        (metrics | {"fits": metrics["fits"][:1]}, "lacks the member"),
    ):
        (copy / "metrics.json").write_text(json.dumps(edited))
        done = cli("report", copy)
        assert (done.code, words in done.err) == (1, True), done.err


@pytest.mark.slow
def test_no_edit_of_the_metrics_file_gives_a_traceback(run, tmp_path, monkeypatch):
    copy, refused = shutil.copytree(run, tmp_path / "run"), 0
    # Neither reads the metrics, and they are most of the work.
    monkeypatch.setattr("bdecf.report.run.verdict", lambda *args: None)
    monkeypatch.setattr("bdecf.report.run._sample_lists", lambda model: None)
    for edited in edits(RunFolder(run).read_metrics()):
        (copy / "metrics.json").write_text(json.dumps(edited))
        try:
            print_metrics(RunFolder(copy).read_metrics())
            list(run_sections(copy))
        except InputError:
            refused += 1
    assert refused > 100
