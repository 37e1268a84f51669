"""The figures are those of the lists that `recommend` gives, on rows that no model has seen."""

import json
import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf import InputError, ReadOptions
from bdecf.data.synthetic import synthetic_ratings
from bdecf.training import evaluate as stage
from tests.support import ITEMS, train

CUT = 1_700_900_000
MEMBERS = {"ease": {"kind": "ease"}, "nearest": {"kind": "neighbours"}}
CHEAP = {"members": MEMBERS, "min_rating": None}  # every row is a target
BY_FOLDS = CHEAP | {"split": "last-item"}


@cache
def log():
    """Users who keep coming back. Thirty are new after the cut, and so is the item `novel`."""
    frame = synthetic_ratings(users=200, items=ITEMS, mean_length=20)
    times = np.random.default_rng(0).choice(10**6, len(frame), replace=False)
    new = frame["user"].isin([f"u{user}" for user in range(30)])
    frame["timestamp"] = np.where(new, CUT + 200_000, 1_700_000_000) + times // (1 + 3 * new)
    novel = pd.DataFrame({"user": [f"u{user}" for user in range(25, 45)], "item": "novel"})
    novel = novel.assign(rating=5.0, timestamp=CUT + 500_000)
    return pd.concat([frame, novel], ignore_index=True).sort_values("timestamp")


def early():
    return log()[log()["timestamp"] < CUT]


def late():
    return log()[log()["timestamp"] >= CUT]


def further():
    """One more row, for ten users."""
    active = early()["user"].value_counts().index.drop("u100")
    return late()[late()["user"].isin(active[:40])].drop_duplicates("user").head(10)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def folder(name):
        data, settings, arguments = {
            "cut": (log(), CHEAP, {"test_after": str(pd.Timestamp(CUT, unit="s"))}),
            "early": (early(), CHEAP, {"test": False}),
            "latest": (early(), BY_FOLDS, {}),
            "replayed": (early(), CHEAP, {}),
            "reseeded": (early(), CHEAP, {"seed": 1}),
            # Other items and users, so that every number differs.
            "other": (early().query("item != 'i1' and user != 'u100'"), CHEAP, {}),
            "further": (pd.concat([early().query("user != 'u100'"), further()]), BY_FOLDS, {}),
            "rating": (early(), {"objective": "rating", "members": {"e": {"kind": "ease"}}}, {}),
        }[name]
        path = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("bdecf.report.write_report", lambda folder: None)
            train(data, path, settings, **arguments)
        return path

    return folder


def evaluate(run, **arguments):
    return bdecf.evaluate(run, workers=0, **arguments)


def stored(folder):
    return json.loads((folder / "metrics.json").read_text())


def by_hand(lists, truth, k=10):
    """Each user's figures, by a plain loop."""
    figures = {}
    for user, rows in truth.groupby("user"):
        own, wanted = lists[lists["user"] == user][:k], rows["item"].tolist()
        gains = 1 / np.log2(np.arange(k) + 2)
        hits = own["item"].isin(wanted).to_numpy()
        figures[user] = {
            f"NDCG@{k}": gains[: len(hits)] @ hits / gains[: len(wanted)].sum(),
            f"Recall@{k}": hits.sum() / len(wanted),
            "promised": own["probability"].sum(),
            "real": wanted[0] in set(own["item"]),
        }
    return pd.DataFrame(figures, dtype=float).T


def assert_judged_as(segment, lists, truth, k=10):
    found = segment["models"]["ensemble"] | segment["calibration"][str(k)]
    expected = by_hand(lists, truth, k).mean().to_dict()
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert (segment["users"], segment["targets"]) == (truth["user"].nunique(), len(truth))


def returning():
    return late()[late()["user"].isin(early()["user"])]


@pytest.mark.parametrize("k", [5, 30])
def test_fresh_rows_judge_the_lists_that_recommend_gives(folders, k):
    found, model = evaluate(folders("early") / "model", on=log(), k=k), bdecf.load(folders("early"))
    segments = found["lists"]["segments"]
    assert (found["left_out"], found["lists"]["when"]) == (len(early()), "later")
    assert f"Left out {len(early()):,} rows" in found["notes"][0]
    assert_judged_as(segments["returning"], model.recommend(k=k, when="later"), returning(), k)
    assert segments["returning"]["unlistable"] >= 15

    new = late().drop(returning().index)
    first = new.groupby("user").head(3)
    lists = model.recommend(history=first, k=k)
    assert_judged_as(segments["new_with_history"], lists, new.drop(first.index), k)
    assert (segments["new"]["users"], segments["new"]["targets"]) == (30, len(new))


def test_a_cut_off_date_judges_every_row_after_it_as_fresh_rows_would_be(folders):
    lists = stored(folders("cut"))["test"]["lists"]
    segments = lists["segments"]
    assert lists["when"] == "later"
    assert segments["returning"]["targets"] + segments["new"]["targets"] == len(late())
    assert segments["returning"]["by_popularity"]["no rows"]["count"] >= 15
    assert set(segments["returning"]["by_popularity"]["no rows"]["models"].values()) == {0}
    groups = segments["returning"]["by_history"]
    lengths = early()["user"].value_counts()[returning()["user"].unique()]
    assert groups["5 to 19"]["count"] == lengths.between(5, 19).sum()

    # The baselines count no row after the cut.
    fresh = evaluate(folders("early"), on=late())["lists"]
    assert lists["half_life"] == fresh["half_life"]
    for name, segment in segments.items():
        for baseline in ("popularity", "recent popularity"):
            expected = fresh["segments"][name]["models"][baseline]
            assert segment["models"][baseline] == pytest.approx(expected)
    assert evaluate(folders("cut")) == stored(folders("cut"))["test"]


def test_with_one_target_each_the_lists_agree_with_the_single_rows(folders):
    test = stored(folders("latest"))["test"]
    (segment,) = test["lists"]["segments"].values()
    assert test["lists"]["when"] == "next"
    for name in ("ensemble", "ease"):
        for metric in ("HR@10", "NDCG@10", "MRR@10"):
            total = test["catalogue"][name][metric] * test["cases"]
            assert segment["models"][name][metric] * segment["users"] == pytest.approx(total)
    several = evaluate(folders("latest"), k=[5, 11])["lists"]["segments"]["returning"]
    assert several["models"]["ease"]["HR@5"] == test["catalogue"]["ease"]["HR@5"]
    assert several["models"]["ease"]["HR@11"] >= segment["models"]["ease"]["HR@10"]


def test_the_last_item_split_reads_no_test_rows_time_and_scores_each_user_once(
    folders, monkeypatch
):
    moved, served = early().copy(), []
    tested = moved.groupby("user").filter(lambda rows: len(rows) > 2).groupby("user").tail(1)
    moved.loc[tested.index, "timestamp"] += 10**7
    serve = stage.serve
    monkeypatch.setattr(stage, "serve", lambda *args: served.append(args[2]) or serve(*args))
    found, expected = train(moved, settings=BY_FOLDS).metrics, stored(folders("latest"))
    assert (found["test"], found["later"], served) == (expected["test"], None, [])


def test_each_of_the_last_periods_is_judged_as_fresh_rows_would_be(folders):
    lists = stored(folders("replayed"))["test"]["lists"]
    periods = lists["segments"]["returning"]["by_period"]
    cuts = [pd.Timestamp(cut).timestamp() for cut in periods]
    assert (lists["when"], lists["cut"], len(cuts)) == ("later", next(iter(periods)), 2)
    for figures, cut, end in zip(periods.values(), cuts, [*cuts[1:], CUT], strict=True):
        before, after = (
            early().query(x) for x in (f"timestamp <= {cut}", f"{cut} < timestamp <= {end}")
        )
        order = (
            before["item"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        popular = pd.DataFrame(
            (user, item, 0)
            for user, seen in before.groupby("user")["item"]
            for item in order.index.difference(seen, sort=False)[:10]
        ).set_axis(["user", "item", "probability"], axis=1)
        expected = by_hand(popular, after[after["user"].isin(before["user"])])["NDCG@10"]
        assert figures["count"] == len(expected)
        assert figures["models"]["popularity"] == pytest.approx(expected.mean())


def test_a_replays_test_is_read_from_its_lists_and_never_made_again(folders, tmp_path):
    run = folders("replayed")
    assert evaluate(run) == stored(run)["test"]
    figures = evaluate(run, k=[10, 50])["lists"]["segments"]["returning"]["models"]["ensemble"]
    assert figures["HR@50"] > figures["HR@10"]
    with pytest.raises(InputError, match="kept its lists to 50 items"):
        evaluate(run, k=51)

    bdecf.export(run, tmp_path / "export", verbose=False)
    assert evaluate(tmp_path / "export") == stored(run)["test"]
    changed = shutil.copytree(run, tmp_path / "run")
    bdecf.load(changed).with_ratings(returning()).save(changed / "model")
    with pytest.raises(InputError, match="has been changed since"):
        evaluate(changed)


def test_two_replays_are_paired_by_user_and_period(folders):
    found = evaluate(folders("replayed"), against=folders("reseeded"))["against"]["returning"]
    own, other = (
        stored(folders(name))["test"]["lists"]["segments"]["returning"]["models"]["ensemble"][
            "NDCG@10"
        ]
        for name in ("replayed", "reseeded")
    )
    assert found["metrics"]["NDCG@10"]["difference"] == pytest.approx(own - other)
    for name in ("latest", "early"):
        with pytest.raises(InputError, match="has no lists for those periods"):
            evaluate(folders("replayed"), against=folders(name))
    with pytest.raises(InputError, match="may have trained on every one"):
        evaluate(folders("latest"), against=folders("replayed"))


def test_two_runs_are_paired_by_id_on_the_rows_that_neither_has(folders):
    found = evaluate(
        folders("early"), on=returning().query("user != 'u100'"), against=folders("other")
    )
    own, other = (
        by_hand(
            bdecf.load(folders(name)).recommend(when="later"), returning().query("user != 'u100'")
        )
        for name in ("early", "other")
    )
    differences = (own - other)["NDCG@10"]
    ndcg = found["against"]["returning"]["metrics"]["NDCG@10"]
    assert ndcg["difference"] == pytest.approx(differences.mean())
    assert ndcg["high"] - ndcg["low"] == pytest.approx(2 * 1.96 * differences.sem(), rel=0.15)

    # A user whom only one of them knows is still compared.
    everyone = evaluate(folders("early"), on=late(), against=folders("other"))["against"]
    assert everyone["returning"]["users"] == returning()["user"].nunique()


def test_a_run_differs_in_nothing_from_itself(folders):
    for name, headline in (("cut", "NDCG@10"), ("rating", "RMSE")):
        for segment in evaluate(folders(name), against=folders(name))["against"].values():
            figures = segment["metrics"][headline]
            assert (figures["difference"], figures["low"], figures["high"]) == (0, 0, 0)
            assert "cannot be told from" in segment["verdict"]


def test_rows_that_the_other_run_may_have_trained_on_are_never_compared(folders):
    with pytest.raises(InputError, match="may have trained on every one"):
        evaluate(folders("latest"), against=folders("early"))
    with pytest.raises(InputError, match="may have trained on every one"):
        evaluate(folders("latest"), against=folders("latest") / "model")
    with pytest.raises(InputError, match="one of the models already has them all"):
        evaluate(folders("early"), on=late(), against=folders("cut"))

    # The other run lacks one of the test's users, and trained on ten of the test rows.
    found = evaluate(folders("latest"), against=folders("further"))
    users = found["lists"]["segments"]["returning"]["users"]
    assert f"may have trained on 10 of the {users} test rows" in found["notes"][0]
    assert found["against"]["returning"]["users"] == users - 10


def test_fresh_ratings_give_the_errors_and_intervals_of_predict(folders):
    found = evaluate(folders("rating"), on=log())
    known = returning().query("item != 'novel'").reset_index()
    predicted = bdecf.load(folders("rating")).predict(known[["user", "item"]])
    known, predicted = known[predicted["known"]], predicted[predicted["known"]]
    errors, covered = (
        predicted["score"] - known["rating"],
        known["rating"].between(predicted["low"], predicted["high"]),
    )
    assert found["cases"] == len(known)
    assert found["errors"]["ensemble"]["MAE"] == pytest.approx(errors.abs().mean(), abs=1e-5)
    assert found["intervals"]["all"]["coverage"] == pytest.approx(covered.mean())
    assert f"Left {len(late()) - len(known):,} rows unjudged" in found["notes"][-1]


def test_the_command_takes_the_column_flags_and_prints_what_python_returns(cli, folders, tmp_path):
    late().rename(columns={"user": "qui"}).to_csv(file := tmp_path / "fresh.csv", index=False)
    line = ("evaluate", folders("early"), "--on", file, "--user-column", "qui", "--workers", 0)
    line += ("-k", 5, "-k", 20, "--against", folders("other"))
    expected = evaluate(folders("early"), on=late(), k=(5, 20), against=folders("other"))
    assert json.loads(cli(*line, "--json").out) == expected
    printed = cli(*line).out
    assert printed.lstrip().startswith("Returning users, asked for `later`")
    for words in (
        "MAP@20",
        "Novelty@5",
        "recent popularity",
        "promised",
        "the difference in NDCG@5",
    ):
        assert words in printed


def test_fresh_rows_that_are_not_after_the_data_are_asked_for_next(folders):
    for rows, time_column, words in (
        (late().drop(columns="timestamp"), "none", "have no times"),
        (late().assign(timestamp=CUT - 10**5), None, "knows their future"),
    ):
        found = evaluate(folders("early"), on=rows, options=ReadOptions(time_column=time_column))
        assert (found["lists"]["when"], words in found["notes"][-1]) == ("next", True)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("early", {}, "or else fresh rows with --on"),
        ("latest", {"k": [5, 0]}, "k must be a whole number"),
        ("latest", {"k": []}, "k must be a whole number"),
        ("latest", {"k": "10"}, "k must be a whole number"),
        ("latest", {"options": ReadOptions(user_column="qui")}, "--on, which was not given"),
        ("latest", {"against": 3}, "`against` must be a folder's"),
        ("rating", {"k": 5}, "objective=rating is judged on ratings"),
        ("rating", {"on": pd.DataFrame({"user": ["a"], "item": ["b"]})}, "needs ratings"),
        (
            "rating",
            {"on": pd.DataFrame({"user": ["a"], "item": "b", "rating": 1})},
            "No rating can",
        ),
    ],
)
def test_a_mistake_is_named(folders, name, arguments, words):
    with pytest.raises(InputError, match=words):
        evaluate(folders(name), **arguments)


def test_runs_with_other_objectives_are_not_compared(folders):
    with pytest.raises(InputError, match="objective is ranking in"):
        evaluate(folders("latest"), against=folders("rating"))
