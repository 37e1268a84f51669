"""Everything that serving needs, and nothing else."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa

from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.features import FeatureEncoder
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Partitions, UserRows, joined
from bdecf.data.population import NO_REST, Population
from bdecf.data.user_features import UserFeatures
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.live_store import Mark
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions
from bdecf.members.together import Together
from bdecf.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Model:
    ensemble: Ensemble
    users: Vocabulary
    items: Vocabulary
    rows: Interactions  # the known users' ratings, which are the towers' inputs
    baseline: np.ndarray  # (items,) training successes, or for ratings each item's mean
    titles: pa.Array | None = None
    lexicon: Lexicon | None = None
    text_ids: tuple[str, ...] = ()  # of "user" and "item", those that were typed as text
    # The items table's other columns, as text aligned with `items`. A missing value is empty.
    item_columns: dict[str, pa.Array] = field(default_factory=dict)
    feature_encoder: FeatureEncoder | None = None
    partitions: Partitions | None = None  # further users, whose rows are fetched when asked for
    options: ReadOptions = DEFAULT_OPTIONS  # the column flags of training, for later reads
    trained: date | None = field(default_factory=lambda: datetime.now(UTC).date())
    # Of the folder that it was loaded from. The same data, settings and seed give the same id.
    id: str | None = None
    # Items that it cannot list, and that were in the rows which an export left out.
    left_out_items: tuple[int, ...] = ()
    user_features: UserFeatures | None = None
    together: Together | None = None  # formats 1 and 2 have none, and count it from `rows`
    live_mark: Mark | None = None  # if it was refreshed from a server's store

    @property
    def config(self) -> Config:
        return self.ensemble.members.config

    @property
    def population(self) -> Population:
        held = UserRows(self.users, self.rows)
        return Population(self.rows, self.partitions.rest(held) if self.partitions else NO_REST)

    def holding(self, ids: pa.Array) -> "Model":
        """With these users among its own, as far as it knows them."""
        if self.partitions is None:
            return self
        held = UserRows(self.users, self.rows)
        users, rows = joined([held, *self.partitions.fetch(held, ids)])
        rest = self.partitions.less(len(users) - len(self.users))
        return replace(self, users=users, rows=rows, partitions=rest)

    def whole(self) -> "Model":
        """With every user's row in memory."""
        if self.partitions is None:
            return self
        held = UserRows(self.users, self.rows)
        users, rows = joined([held, *self.partitions.each(held)])
        return replace(self, users=users, rows=rows, partitions=None)

    def titled(self, table: pa.Table, item_nums: np.ndarray) -> pa.Table:
        if self.titles is None:
            return table
        return table.append_column("title", self.titles.take(item_nums))
