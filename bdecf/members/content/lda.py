"""Collaborative topic regression: an item's vector is its LDA topic proportions plus an offset.

The topics are fitted to the text alone and then stay fixed, so ratings do not reach them.
"""

from scipy import sparse

from bdecf.members.content.factors import (
    Factors,
    FactorScorer,
    content_cost,
    with_cold_items,
    with_total,
)
from bdecf.members.content.topics import LdaSettings, fit_topics, topic_shares
from bdecf.members.content.words import word_counts
from bdecf.members.kinds import Kind
from bdecf.members.protocol import State, Task


class LdaTrainer:
    def __init__(self, settings: LdaSettings, task: Task) -> None:
        self.epochs = settings.epochs
        counts = word_counts(task)
        self.topics = fit_topics(settings, counts, task.seed, task.device)
        self.codes = topic_shares(settings, counts, self.topics)
        self.factors = Factors(settings, task, self.codes)

    def train_epoch(self) -> dict[str, float]:
        self.factors.update_users()
        self.factors.update_items(self.codes)
        return with_total(self.factors.log_likelihood(self.codes))

    def state(self) -> State:
        return self.factors.state(self.codes) | {"topics": self.topics}


def lda_with_items(settings: LdaSettings, state: State, counts: sparse.csr_array) -> State:
    return with_cold_items(settings, state, counts, topic_shares(settings, counts, state["topics"]))


KIND = Kind(LdaSettings, LdaTrainer, FactorScorer, cost=content_cost, with_items=lda_with_items)
