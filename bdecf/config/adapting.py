"""Settings that follow the data's size and density. One that anyone has set is left alone."""

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.errors import InputError
from bdecf.members.kinds import find_kind
from bdecf.members.shape import DataShape


def adapt(config: Config, rows: Interactions, has_text: bool) -> tuple[Config, list[str]]:
    """The config with every setting decided, and what the user should know of the decisions."""
    shape, rating = DataShape.of(rows), config.objective == "rating"
    notes = []
    if rows.times is not None and not shape.ordered:
        notes.append("Nearly all of a user's ratings share one time, so order is not learned.")
    if config.stack.rows == "in-sample":
        notes.append("With stack.rows=in-sample, validation figures are on training rows.")

    members = {}
    for name, member in config.members.items():
        kind = find_kind(member.kind)
        if not (kind.predicts_ratings if rating else has_text or not kind.reads_content):
            continue
        if kind.applies and not kind.applies(shape):
            continue
        defaults = kind.defaults(member, shape, config.objective) if kind.defaults else {}
        members[name] = member.with_defaults(**defaults)
        if kind.note and (note := kind.note(members[name], shape)):
            notes.append(f"{name} {note}")
    if not members:
        lack = "predicts ratings" if rating else "can do without dates or the text of --items"
        raise InputError(f"None of the members {lack}.")
    return config.model_copy(update={"members": members}), notes
