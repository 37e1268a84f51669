"""Context, items bought together, money, mailings and live events, on two public logs.

CLICKS is Globo's clicks as Parquet. GROCER is a folder with Complete Journey's
 transactions.parquet and products.parquet. Finished runs in OUT are used again.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from fastapi.testclient import TestClient
from measuring import emit
from scipy import sparse

import bdecf
from bdecf.data.relevance import row_weights
from bdecf.evaluation.bootstrap import Bootstrap
from bdecf.server.access import Token
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel
from bdecf.training.run_folder import RunFolder

app = typer.Typer(help=__doc__, add_completion=False)
NEWS_CUT, GROCER_CUT = pd.Timestamp("2017-10-16 15:00"), pd.Timestamp("2017-12-11")
PAUSE, CARTS, MAILED = pd.Timedelta("30min"), 3000, 100


def trained(rows: Any, out: Path, **arguments: Any) -> Path:
    if not RunFolder(out).is_finished:
        bdecf.train(rows, out, workers=0, verbose=False, **arguments)
    return out


def news(clicks: Path, every: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows up to the cut, and those of the next two hours."""
    rows = pd.read_parquet(clicks).set_axis(["user", "item", "time", "device", "region"], axis=1)
    rows = rows[rows["user"] % every == 0].assign(
        time=lambda x: pd.to_datetime(x["time"], unit="s")
    )
    return cut_at(rows, NEWS_CUT, "2h")


def baskets(grocer: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = pd.read_parquet(grocer / "transactions.parquet").drop(columns="quantity")
    return cut_at(rows.set_axis(["user", "item", "time"], axis=1), GROCER_CUT, "7D")


def cut_at(rows: pd.DataFrame, cut: pd.Timestamp, length: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    later = rows[rows["time"].between(cut, cut + pd.Timedelta(length), "right")]
    return rows[rows["time"] <= cut], later.sort_values("time", kind="stable")


def ndcg(listed: list[Any], wanted: set[Any]) -> float:
    gain = sum(1 / np.log2(rank + 2) for rank, item in enumerate(listed) if item in wanted)
    return float(gain * row_weights(np.array(len(wanted))))


def emit_paired(what: str, table: pd.DataFrame, users: Any, ours: str) -> None:
    draws = Bootstrap(table, users)
    gains = {f"over {x}": f"{draws.difference(ours, x):+.4f}" for x in table if x != ours}
    emit(what, cases=len(table), **table.mean().round(4), **gains)


def emit_against(run: Path, plain: Path, on: pd.DataFrame | None = None, **about: Any) -> None:
    for name, segment in bdecf.evaluate(run, on=on, against=plain, workers=0)["against"].items():
        emit(name, **about, users=segment["users"], **segment["metrics"]["NDCG@10"])


@app.command()
def context(clicks: Path, out: Path) -> None:
    """With the device and the region against without, for the next two hours' readers."""
    rows, later = news(clicks, 1)
    plain = trained(rows, out / "globo", horizon="2h")
    told = trained(rows, out / "globo-context", horizon="2h", context_columns="device,region")
    earlier = later["user"].map(rows["user"].value_counts()).fillna(0)
    for group, own in later.groupby(pd.cut(earlier, [-1, 0, 3, np.inf]), observed=True):
        emit_against(told, plain, own, earlier_clicks=str(group))


@app.command()
def users(data: str, table: Path, features: str, out: Path) -> None:
    """With these FEATURES of a TABLE of users against without, on the runs' own test periods."""
    told = trained(data, out / "users", users=table, user_features=features)
    emit_against(told, trained(data, out / "no-users"))


@app.command()
def live(clicks: Path, out: Path) -> None:
    """For every tenth reader. Each click is asked for, of a frozen server too, and then posted."""
    (rows, later), headers = news(clicks, 10), {"Authorization": "Bearer token"}
    run, found, seconds = trained(rows, out / "news", horizon="2h"), [], []
    with tempfile.TemporaryDirectory() as folder:
        frozen, fresh = (
            TestClient(make_app(LiveModel(run, store), Token("token")), headers=headers)
            for store in (None, Path(folder) / "live.sqlite")
        )
        known, own = set(rows["user"]), dict[str, list[dict[str, str]]]()
        wanted = later.astype({"item": str}).groupby("user")["item"].agg(set)
        for number, item, moment in later[["user", "item", "time"]].itertuples(index=False):
            user, row = str(number), {"item": str(item), "time": f"{moment.isoformat()}Z"}
            history = own.setdefault(user, [])
            asked: dict[str, Any] = {"live": (fresh, {}), "frozen": (frozen, {})}
            asked["frozen, with the history"] = frozen, {"history": history}
            case = {"user": user, "is_first": not history, "is_known": number in known}
            for name, (server, fields) in asked.items():
                listed = server.post("/recommend", json={"user": user} | fields).json()["items"]
                targets = {row["item"]} if history else wanted[number]
                case[name] = ndcg([x["item"] for x in listed], targets)
            start = time.perf_counter()
            fresh.post("/events", json={"events": [row | {"user": user}]}).raise_for_status()
            seconds.append(time.perf_counter() - start)
            history.append(row)
            found.append(case)
    table = pd.DataFrame(found)
    for what, cases in {
        "a known reader's arrival, against all of their clicks": "is_first and is_known",
        "a stranger's arrival, against all of their clicks": "is_first and not is_known",
        "each further click": "not is_first",
    }.items():
        chosen = table.query(cases)
        emit_paired(what, chosen[list(asked)], chosen["user"], "live")
    emit("POST /events", median_seconds=np.median(seconds), longest=max(seconds))


@app.command()
def together(grocer: Path, out: Path) -> None:
    """One item of each later basket is hidden, and the others are the cart."""
    (rows, later), rng = baskets(grocer), np.random.default_rng(0)
    model = bdecf.load(trained(rows, out / "grocer", horizon="7D"))
    items, ids = pd.factorize(rows["item"])
    held = sparse.csr_array(
        (np.ones(len(rows), "f4"), (rows.groupby(["user", "time"]).ngroup(), items))
    )
    holders, sales = held.T.tocsr(), held.sum(0)
    carts = later.groupby(["user", "time"])["item"].unique()
    carts, found = carts[carts.map(len) > 1].sample(frac=1, random_state=rng)[:CARTS], []
    for hidden, *cart in map(rng.permutation, carts):
        own = (nums := ids.get_indexer(cart))[nums >= 0]
        lists = {"together": model.similar_items(cart, by="together")["similar"].tolist()}
        for name, scores in (
            ("plain count", holders @ holders[own].sum(0)),
            ("bestsellers", sales.copy()),
        ):
            scores[own] = -1
            lists[name] = ids[np.argsort(-scores)[:10]].tolist()
        found.append({name: ndcg(listed, {hidden}) for name, listed in lists.items()})
    table, owners = pd.DataFrame(found), carts.index.get_level_values("user")
    emit_paired("NDCG@10", table, owners, "together")
    emit_paired("HR@10", (table > 0).astype(float), owners, "together")


@app.command()
def money(grocer: Path, out: Path) -> None:
    """Lists by chance times a power of the price, for the households that come in the next week."""
    rows, later = baskets(grocer)
    model = bdecf.load(trained(rows, out / "grocer", horizon="7D"))
    prices = pd.read_parquet(grocer / "products.parquet").set_index("product_id")["price"]
    later = later[later["user"].isin(rows["user"])]
    is_first = later.groupby("user")["time"].diff().gt(PAUSE).groupby(later["user"]).cumsum() == 0
    wanted, visits = (x.groupby("user")["item"].agg(set) for x in (later, later[is_first]))
    for power in (0, 0.5, 1):
        table = (prices**power).rename("value").rename_axis("item").reset_index()
        rules: dict[str, Any] = {"value": "value", "items": table} if power else {}
        lists = model.recommend(wanted.index, **rules)
        price, pairs = (
            lists["item"].map(prices),
            list(zip(lists["user"], lists["item"], strict=True)),
        )
        listed = lists.groupby("user")["item"].agg(list)
        sums = {
            "revenue in the week": price * [item in wanted[user] for user, item in pairs],
            "revenue in the visit": price * [item in visits[user] for user, item in pairs],
            "forecast for the visit": price * lists["visit_probability"],
        }
        by_user = pd.DataFrame(sums).groupby(lists["user"]).sum()
        ratio = Bootstrap(by_user, by_user.index).ratio(
            "forecast for the visit", "revenue in the visit"
        )
        quality = np.mean([ndcg(own, wanted[user]) for user, own in listed.items()])
        emit(
            "money", power=power, ndcg=quality, **by_user.mean(), forecast_over_real=f"{ratio:.2f}"
        )


@app.command()
def exploring(clicks: Path, grocer: Path, out: Path, seeds: int = 3) -> None:
    """What exploring costs of NDCG@10, for the known users who come after each cut."""
    logs = {"news": (news(clicks, 10), "2h"), "grocer": (baskets(grocer), "7D")}
    for name, ((rows, later), horizon) in logs.items():
        model = bdecf.load(trained(rows, out / name, horizon=horizon))
        wanted = later[later["user"].isin(rows["user"])].groupby("user")["item"].agg(set)
        policies: dict[str, list[dict[str, Any]]] = {
            "greedy": [{}],
            "explore 1": [{"explore": 1, "seed": seed} for seed in range(seeds)],
            "explore 10": [{"explore": 10, "seed": 0}],
        }
        for policy, flags in policies.items():
            lists = [model.recommend(wanted.index, **own) for own in flags]
            by_user = [x.groupby("user")["item"].agg(list) for x in lists]
            quality = np.mean([ndcg(x[user], wanted[user]) for x in by_user for user in x.index])
            emit(name, policy=policy, ndcg=quality, items=lists[0]["item"].nunique())


@app.command()
def mailing(grocer: Path, out: Path, count: int = 50) -> None:
    """The share of the users mailed who buy the item in the next week, for some good sellers."""
    rows, later = baskets(grocer)
    model = bdecf.load(trained(rows, out / "grocer", horizon="7D"))
    items = rows["item"].value_counts().index[: 500 : 500 // count]
    everyone, bought = model.users_for(items, 10**6), later.groupby("item")["user"].agg(set)
    ages = (GROCER_CUT - rows["time"]).dt.days
    past = (0.5 ** (ages / 70)).groupby([rows["item"], rows["user"]]).sum()
    found = []
    for item, own in everyone.groupby("item"):
        mailed = {
            "users-for": own["user"][:MAILED],
            "visit_probability alone": own.nlargest(MAILED, "visit_probability")["user"],
            "recent buyers": past[item].nlargest(MAILED).index,
        }
        found.append({x: len({*y} & bought.get(item, set())) / MAILED for x, y in mailed.items()})
    emit_paired("bought", pd.DataFrame(found), range(len(found)), "users-for")


if __name__ == "__main__":
    app()
