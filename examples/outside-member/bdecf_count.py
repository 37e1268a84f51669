"""The kind `count`: an item scores the logarithm of how many users have it."""

from typing import Literal

import torch
from pydantic import PositiveFloat

from bdecf.extend import Kind, MemberSettings, Query, Scores, State, Task


class CountSettings(MemberSettings):
    kind: Literal["count"] = "count"
    smoothing: PositiveFloat = 1.0


class CountTrainer:
    epochs = 1

    def __init__(self, settings: CountSettings, task: Task) -> None:
        self.rows = task.rows
        self.counts = torch.zeros(task.rows.n_items)

    def train_epoch(self) -> dict[str, float]:
        self.counts = torch.tensor(self.rows.item_counts, dtype=torch.float32)
        return {"ratings": len(self.rows)}

    def state(self) -> State:
        return {"counts": self.counts}


class CountScorer:
    scale: Literal["log-softmax"] = "log-softmax"

    def __init__(self, settings: CountSettings, state: State, objective: str) -> None:
        self.knows = state["counts"] > 0
        self.logits = (state["counts"] + settings.smoothing).log()

    def score(self, query: Query) -> Scores:
        """Pairs and the top items are enough. Nothing here is users × items."""
        top = self.logits.topk(min(100, len(self.logits))).indices
        return Scores(
            pairs=lambda users, items: self.logits[items],
            top=top.expand(query.rows.n_users, -1),
        )


KIND = Kind(CountSettings, CountTrainer, CountScorer)
