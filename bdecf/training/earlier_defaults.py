"""Defaults change between releases, and the command that made a folder must still fit it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bdecf.config.loading import read_yaml
from bdecf.config.run import Config
from bdecf.config.space import Space
from bdecf.data.partitioning import Mapper
from bdecf.members.learner.defaults import WIDE_CATALOGUE
from bdecf.model.migrations import SWEEPS_THEN, with_earlier_defaults, with_earlier_widths
from bdecf.model.run_files import IDENTITY
from bdecf.training.read import Inputs, Sources, prepare


def prepare_in(
    folder: Path, sources: Sources, config: Config, shared: tuple[Path, Mapper] | None = None
) -> Inputs:
    """As `prepare`, with the defaults that held when the folder was made."""
    stored = _stored(folder)
    inputs = prepare(sources, with_earlier_defaults(config, stored), shared)
    # The catalogue's size is known only now, and only a wide one's width has changed.
    if len(inputs.items) <= WIDE_CATALOGUE:
        return inputs
    return replace(inputs, config=with_earlier_widths(inputs.config, config, stored))


def space_in(folder: Path, space: Space) -> Space:
    """Scores of two protocols cannot be compared, so an older sweep goes on with its own."""
    if not (stored := _stored(folder)):
        return space
    return space.with_defaults(**{key: x for key, x in SWEEPS_THEN.items() if key not in stored})


def _stored(folder: Path) -> dict[str, Any]:
    stored = folder / "config.yaml"
    return read_yaml(stored) if stored.is_file() and (folder / IDENTITY).is_file() else {}
