"""A model as `bdecf.serving` sees it: without its weights."""

from weakref import WeakKeyDictionary

from bdecf.model.model import Model
from bdecf.serving.columns import ItemColumns
from bdecf.serving.known import Known

_known: WeakKeyDictionary[Model, Known] = WeakKeyDictionary()


def known_by(model: Model) -> Known:
    """The same one for as long as the model lives, so its columns are parsed only once."""
    if model not in _known:
        ensemble, config = model.ensemble, model.config
        _known[model] = Known(
            users=model.users,
            items=model.items,
            rows=model.rows,
            columns=ItemColumns.from_texts(model.item_columns),
            events=config.log,
            seed=config.seed,
            titles=model.titles,
            text_ids=model.text_ids,
            timeline=ensemble.fitted.timeline,
            ranks=ensemble.objective.ranks,
            knows_later=ensemble.later_stack is not None,
            reads_order=any(learner.ordered for learner in config.learners.values()),
        )
    return _known[model]
