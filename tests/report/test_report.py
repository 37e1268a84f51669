import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from bdecf.report.verdict import verdict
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
    assert sum(link.startswith("data:image/svg") for link in page.links) == 13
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
