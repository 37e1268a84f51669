"""`train --from`: what a refresh takes from the earlier model, and what it must not change."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.config.loading import from_layers, load_config
from bdecf.config.protocol import Replayed, periods_since
from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.merging import renumbered
from bdecf.data.partitions import user_lots
from bdecf.data.tally import VALUES
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading.features import find_column
from bdecf.io.reading.options import NONE, ReadOptions
from bdecf.model.ensemble import Ensemble
from bdecf.model.model import Model
from bdecf.model.storage import saved_config
from bdecf.training.output_folder import differences
from bdecf.training.records import Erased, Records, read_records

# The other settings made the weights that a refresh starts from.
FREE_SETTINGS = (
    "seed",
    "test",
    "partition_rows",
    "threads",
    "deterministic",
    "gpus_per_member",
    "evaluation",
)
LEAST_KEPT = 0.5  # share of the earlier model's rows that the data should still have
# A learned row is taken to be dated ahead if this many new rows lie before it and after the others.
ROWS_FOR_ONE_AHEAD, MOST_AHEAD = 20, 1000
# Data is taken to be only the new rows if it has under these shares in common with the model.
FEW_OF_THE_MODEL, FEW_OF_THE_DATA = 0.25, 2 / 3
NEARLY_ALL = 0.9  # of the model's pairs, which make it all rows whatever their times
NOTHING_NEW = "The data has no row that the model of --from lacks, and no change."
log = logging.getLogger("bdecf")


@dataclass(frozen=True, eq=False)
class Earlier:
    ensemble: Ensemble
    keys: np.ndarray  # of its rows, in the new run's numbering
    records: Records | None = None  # of its replay, if its run's folder still has them

    @classmethod
    def of(
        cls, model: Model, users: Vocabulary, rows: Interactions, folder: Path, share: float | None
    ) -> "Earlier":
        """`share` is that of all rows, if both hold a sample of the users."""
        nums = users.nums(model.users.ids)
        kept = model.rows.select(nums >= 0)
        keys = kept.keys(nums[nums >= 0])
        is_gone = ~np.isin(keys, rows.keys())
        lost = nums[nums >= 0][kept.entries()[0][is_gone]]
        had, has = (round(x / (share or 1)) for x in (len(model.rows), int((~is_gone).sum())))
        records = read_records(folder, model.ensemble, users, Erased(lost, had - has))
        if has < LEAST_KEPT * had:
            log.warning(
                "The data has only %s of the earlier model's %s rows, and the new model will "
                "read no others. --from expects either all rows, or only the new ones.",
                f"{has:,}",
                f"{had:,}",
            )
        return cls(model.ensemble, np.sort(keys), records)

    def unseen(self, rows: Interactions) -> Interactions:
        return rows.without(self.keys)

    def end_in(self, rows: Interactions) -> int:
        """Not simply its timeline's end, which may be of a row that has since been taken out, or
        of one that was dated ahead, and that many new rows now lie before."""
        timeline = self.ensemble.members.timeline
        assert timeline is not None and rows.times is not None
        had = rows.among(self.keys) & (rows.times <= timeline.end)
        if not len(ends := np.sort(rows.times[had])[::-1][:MOST_AHEAD]):
            return int(rows.times.min())
        passed = np.sort(rows.times[~had]).searchsorted(ends, "right")
        return int(ends[np.argmin(passed + ROWS_FOR_ONE_AHEAD * np.arange(len(ends)))])

    def replayed(self, config: Config, rows: Interactions) -> Replayed | None:
        """The periods that are new to it, of which there may be none."""
        timeline = self.ensemble.members.timeline
        if timeline is None or timeline.period_rows is None:
            return None
        periods = periods_since(config, rows, self.end_in(rows))
        return Replayed(periods, timeline.period_rows)


def holds_only_new_rows(model: Model, data: Dataset, share: float, notes: list[str]) -> bool:
    """Whether a raw log is to be added to the model's rows. It has the users of this `share`.

    A row is old if its pair is, and it is no later than the model, since times may be corrected.
    """
    if not len(model.users):
        if len(data) < LEAST_KEPT * share * model.ensemble.members.item_counts.sum():
            raise InputError("The earlier model holds no rows to add to, so --from needs them all.")
        return False
    users = np.flatnonzero(user_lots(model.users) < share)
    ids, old = Vocabulary(model.users.take(users)), model.rows.select(users).compact()
    known, had = renumbered(data, ids, model.items), np.unique(old.pair_keys())
    pairs = pair_keys(known.user_nums, known.item_nums)
    is_old = np.isin(pairs, had)
    if known.times is not None and old.times is not None:
        is_old &= known.times <= old.times.max(initial=0)
    count, others = int(is_old.sum()), model.partitions.n_users if model.partitions else 0
    if count >= FEW_OF_THE_MODEL * len(old) or np.isin(had, pairs).mean() >= NEARLY_ALL:
        return False
    # The model may hold a smaller sample of the users than the data does.
    held = min(1, len(model.users) / (len(model.users) + others) / share)
    if count >= max(1, FEW_OF_THE_DATA * held * len(data)):
        raise InputError(
            f"The data has only {count / len(old):.0%} of the earlier model's rows, and few that "
            "are new to it. Give --from all rows, or only the new ones. To forget the others, "
            "train afresh."
        )
    notes.append("The data has few or none of the earlier model's rows, so it is added to them.")
    return True


def check_is_changed(model: Model, users: Vocabulary, rows: Interactions) -> None:
    own, theirs = (each.compact().to_arrays() for each in (rows, model.rows))
    is_alike = users == model.users and own.keys() == theirs.keys()
    if is_alike and all(np.array_equal(own[name], theirs[name], equal_nan=True) for name in own):
        raise InputError(NOTHING_NEW)


def refresh_config(
    run: Path,
    preset: str | None,
    file: str | Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
) -> Config:
    """The earlier run's settings. Any others that are given must be free, or agree with them."""
    saved = saved_config(run)
    old = saved.model_dump(mode="json")
    if preset is None and file is None:
        given = from_layers([old], overrides)
    else:
        given = load_config(preset, file, overrides)
    asked = given.model_dump(mode="json", exclude_unset=True)
    free = {key: asked.pop(key) for key in FREE_SETTINGS if key in asked}
    if saved.split == "time":  # which took no notice of them
        asked.pop("folds", None)
    # A preset names members that the earlier run may have had no use for.
    for name in [name for name in asked["members"] if name not in old["members"]]:
        del asked["members"][name]
        log.warning("Leaving out the member %s, which the earlier run does not have.", name)
    dropped = (
        f"it has the member {name}" for name in old["members"] if name not in asked["members"]
    )
    if change := next(differences(old, asked, only_new=True), None) or next(dropped, None):
        raise InputError(
            f"--from keeps the settings of {run}, but {change}. Only these may change: "
            f"{', '.join(FREE_SETTINGS)}."
        )
    return from_layers([old, free])


def refresh_options(model: Model, flags: ReadOptions) -> ReadOptions:
    """Read as the earlier run did, which includes looking for no column that it did without."""
    had = {"rating_column": model.rows.ratings, "time_column": model.rows.times}
    without = {flag: NONE for flag, column in had.items() if column is None}
    return flags.after(model.options.model_copy(update=without))


def check_columns(model: Model, data: Dataset) -> None:
    for column in VALUES:
        had, has = (getattr(rows, column) is not None for rows in (model.rows, data))
        if had != has:
            raise InputError(
                f"The earlier run was trained {'with' if had else 'without'} {column}, and this "
                f"data has {'them' if has else 'none'}. Choose the same columns with the "
                "column flags, or train afresh."
            )


def check_refresh(model: Model, train: Interactions, has_text: bool) -> None:
    if model.config.repeats and train.times is None:
        raise InputError(
            "Without times, a repeat cannot be told from a row that the earlier run learned, so a "
            "run with repeats=true cannot be refreshed. Train afresh."
        )
    if model.config.log_ratings and train.ratings is not None and (train.ratings < 0).any():
        raise InputError(
            "The earlier run learned the ratings' logarithms, so it cannot take ratings below 0. "
            "Train afresh."
        )
    if model.lexicon is not None and not has_text:
        raise InputError("The earlier run has members that read text, so this one needs --items.")


def refreshed_features(model: Model, asked: tuple[str, ...], has_items: bool) -> tuple[str, ...]:
    """The earlier run's features. Any that are named must be the same."""
    encoder = model.feature_encoder
    columns = [] if encoder is None else encoder.columns
    names, matched = [column.name for column in columns], set()
    for name in asked:
        found, type_ = find_column(names, name)
        matched.add(found[0] if found and type_ in (None, columns[found[0]].type) else -1)
    if asked and matched != set(range(len(names))):
        had = "none" if encoder is None else ", ".join(encoder.names)
        raise InputError(
            f"--from keeps the earlier run's --item-features, which are {had}. To change them, "
            "train afresh."
        )
    if encoder is not None and not has_items:
        raise InputError("The earlier run reads item features, so this one needs --items.")
    return () if encoder is None else encoder.names


def carried_titles(model: Model, items: Vocabulary) -> pa.Array | None:
    """For a refresh that is given none. The new items' are empty."""
    if model.titles is None:
        return None
    return pa.concat_arrays([model.titles, pa.repeat("", len(items) - len(model.items))])
