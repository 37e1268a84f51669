"""`bdecf export`: a copy of a model to serve, perhaps without its users or with an index."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.files import visible_names
from bdecf.io.mirror import origin
from bdecf.io.remote import info
from bdecf.model.engine import ModelEngine
from bdecf.model.folders import located
from bdecf.model.indexing import LARGE_CATALOGUE, with_indexes
from bdecf.model.storage import LAYOUT, TEST, load_model, save_model, saved_test
from bdecf.model.vectors import check_vectors_folder, write_vectors
from bdecf.serving.known import checked_id_type


def export_run(
    run: Path, out: Path, users: bool, vectors: Path | None, index: bool | None, ids: str
) -> dict[str, Any]:
    """Returns what `bdecf export --json` prints."""
    if not isinstance(index, bool | None):
        raise InputError(f"index must be True, False or None, not {index!r}.")
    if vectors is not None and not users:
        raise InputError("--vectors writes users' vectors, which --no-users leaves out.")
    if vectors is not None and vectors.resolve().is_relative_to(out.resolve()):
        raise InputError("--vectors must lie outside the export's folder.")
    source, id_type = located(origin(run))[1], checked_id_type(ids)
    if out.resolve() in (source.resolve(), run.resolve()):
        raise InputError("An export is a copy, so --out must be another folder than the model's.")
    LAYOUT.check_target(out)
    if (out / LAYOUT.manifest).is_file() and not LAYOUT.open(out).manifest.get("model_id"):
        raise InputError(f"{out} holds a model that is no export. Choose another folder.")
    if vectors is not None:
        check_vectors_folder(vectors)

    start, model, figures = time.perf_counter(), load_model(run), None
    model = model.whole() if users else replace(model, partitions=None)
    if vectors is not None and not len(model.users):
        raise InputError("--vectors writes users' vectors, and this model has no users.")
    if index is not None and model.ensemble.members.indexes:
        members = replace(model.ensemble.members, indexes={})
        model = replace(model, ensemble=replace(model.ensemble, members=members))
    is_large = len(model.items) >= LARGE_CATALOGUE and not model.ensemble.members.indexes
    if is_large if index is None else index:
        ensemble, figures = with_indexes(model.ensemble, model.rows)
        model = replace(model, ensemble=ensemble)
    if vectors is not None:
        write_vectors(model, vectors, id_type)
    if not users:
        known, features = ModelEngine(model).known, model.user_features
        held = known.has_item & ~model.ensemble.members.listable
        model = replace(
            model, together=known.together, user_features=features and features.emptied()
        )
        model = replace(model, users=Vocabulary([]), rows=model.rows.emptied())
        model = replace(model, left_out_items=tuple(held.nonzero()[0].tolist()))
    test = run / TEST if (run / TEST).is_file() else saved_test(run)
    cases = test.read_bytes() if test and users else None  # they hold users' histories
    save_model(model, out, keep_id=True, test=cases)
    return {
        "members": len(model.config.members),
        "index": figures,
        "megabytes": {"model": _megabytes(source), "export": _megabytes(out)},
        "seconds": time.perf_counter() - start,
    }


def _megabytes(folder: Path) -> float:
    return sum(info(folder / name).size or 0 for name in visible_names(folder)) / 1e6
