"""A model as `bdecf.serving` sees it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bdecf.members.learner.scorer import weight_uncertainty
from bdecf.model.lists import lists_for
from bdecf.model.model import Model
from bdecf.model.ranker import Ranker
from bdecf.model.shares import EnsembleExplainer
from bdecf.model.similarity import Space, mean_cosines, spaces_of
from bdecf.model.threads import one_thread
from bdecf.serving.audience import Audience
from bdecf.serving.columns import ItemColumns
from bdecf.serving.engine import Columns, stranger_scores
from bdecf.serving.known import Known
from bdecf.serving.lists import Lists
from bdecf.serving.rules import Request


class ModelEngine:
    """An `Engine`."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __str__(self) -> str:
        return f"{len(self.model.config.members)} members"

    @cached_property
    def known(self) -> Known:
        model, ensemble, config = self.model, self.model.ensemble, self.model.config
        known_items = ensemble.members.listable.copy()
        known_items[list(model.left_out_items)] = True
        return Known(
            users=model.users,
            items=model.items,
            rows=model.rows,
            columns=ItemColumns.from_texts(model.item_columns),
            events=config.log,
            seed=config.seed,
            titles=model.titles,
            text_ids=model.text_ids,
            timeline=ensemble.members.timeline,
            ranks=ensemble.objective.ranks,
            knows_later=ensemble.later_stack is not None,
            reads_order=any(learner.ordered for learner in config.learners.values()),
            partitions=model.partitions,
            options=model.options,
            known_items=known_items,
            model_id=model.id,
            trained=model.trained,
            user_features=model.user_features,
            min_rating=config.min_rating,
            stored_together=model.together,
        )

    @property
    def explainer(self) -> EnsembleExplainer:
        return EnsembleExplainer(self.model.ensemble)

    def lists(self, audience: Audience, request: Request) -> Iterator[Lists]:
        return lists_for(self.model, audience, request)

    def pairs(self, audience: Audience, users: np.ndarray, items: np.ndarray) -> Columns:
        ensemble, columns = self.model.ensemble, self.unknown_pairs(items)
        counts = np.bincount(users, minlength=len(audience))
        # Users with as many pairs share a batch, so that little is padding.
        order, firsts = counts.argsort(kind="stable"), counts.cumsum() - counts
        with one_thread:
            for batch in ensemble.members.batches(len(audience)):
                own = audience.select(order[batch])
                ranker, slots = (
                    Ranker(ensemble, own.rows, own.context),
                    np.arange(counts[order[batch]].max()),
                )
                present = slots < counts[order[batch], None]
                places = (firsts[order[batch], None] + slots) * present
                for name, values in ranker.columns(ranker.predict(items[places])).items():
                    columns[name][places[present]] = values[present]
        return columns

    def unknown_pairs(self, items: np.ndarray) -> Columns:
        """The baseline, and the most uncertainty."""
        most, variance = self.model.ensemble.max_uncertainty
        columns = self.model.ensemble.calibrator.unknown_columns(self.model.baseline, items) | {
            "uncertainty": np.full(len(items), most.max()),
            "weight_uncertainty": weight_uncertainty(np.full(len(items), variance)),
        }
        return {name: values.astype(np.float32) for name, values in columns.items()}

    def cosines(self, item: int) -> np.ndarray | None:
        return mean_cosines(self._spaces, item)

    @cached_property
    def trending(self) -> np.ndarray:
        return stranger_scores(self)

    @cached_property
    def _spaces(self) -> list[Space]:
        return spaces_of(self.model.ensemble.members)
