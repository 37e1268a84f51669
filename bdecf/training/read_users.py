"""A run's table of users, and the checks on the flags for it and for context."""

from bdecf.config.run import Config
from bdecf.data.user_features import UserFeatures, read_user_features
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading.columns import context_names
from bdecf.io.reading.features import find_column
from bdecf.io.reading.names import plain_name
from bdecf.io.reading.options import ReadOptions
from bdecf.io.reading.raw import counted, shown
from bdecf.model.model import Model
from bdecf.training.sources import Sources


def read_user_table(
    sources: Sources, options: ReadOptions, config: Config, earlier: Model | None
) -> UserFeatures | None:
    names, columns, bands = sources.user_features, context_names(options), None
    if names and sources.users is None:
        raise InputError("--user-features names columns of the --users table, so it needs one.")
    if (columns or sources.users is not None) and config.objective == "rating":
        raise InputError("--users and --context-columns are for lists, not for objective=rating.")
    if earlier is not None:
        bands = earlier.user_features.bands if earlier.user_features else {}
        asked = [at for name in names for at in find_column(list(bands), name)[0] or [-1]]
        is_same = [*map(plain_name, columns)] == [*map(plain_name, earlier.options.context_columns)]
        if not is_same or (names and sorted(asked) != list(range(len(bands)))):
            raise InputError(
                "--from keeps the earlier run's --context-columns and --user-features. To change "
                "them, train afresh."
            )
        if bool(bands) != (sources.users is not None):
            had = "has --users, so this one needs it" if bands else "has no --users"
            raise InputError(f"The earlier run {had}.")
        names = tuple(bands)
    if sources.users is None:
        return None
    features = read_user_features(sources.users, names, options, bands)
    if both := {*map(plain_name, columns)} & {*map(plain_name, features.bands)}:
        raise InputError(f"{shown(min(both))} is both a context column and a user feature.")
    return features


def notes_on_users(features: UserFeatures, users: Vocabulary) -> list[str]:
    """`users` are the log's."""
    if (lacking := features.users.nums(users.ids) < 0).all():
        raise InputError(
            f"--users has none of the log's users. Its ids are such as "
            f"{shown(features.users.ids[0])}, and the log's such as {shown(users.ids[0])}."
        )
    notes = [
        f"Read the users' {shown(name)} as an amount, in {len(edges) + 1} bands. If it holds "
        f"codes, name it as {name}:category."
        for name, edges in features.bands.items()
        if edges
    ]
    if count := int(lacking.sum()):
        notes.append(f"--users lacks {counted(count, 'user')}, whose features are blank.")
    return notes
