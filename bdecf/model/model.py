"""Everything that serving needs, and nothing else."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.interactions import Interactions
from bdecf.data.vocabulary import Vocabulary
from bdecf.ensemble.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Model:
    ensemble: Ensemble
    users: Vocabulary
    items: Vocabulary
    rows: Interactions  # the known users' ratings, which are the towers' inputs
    baseline: np.ndarray  # (items,) training successes, or for ratings each item's mean
    titles: pa.Array | None = None
    lexicon: Lexicon | None = None

    @property
    def config(self) -> Config:
        return self.ensemble.fitted.config

    def titled(self, table: pa.Table, item_nums: np.ndarray) -> pa.Table:
        if self.titles is None:
            return table
        return table.append_column("title", self.titles.take(item_nums))
