"""Defaults change between releases, and the command that made a folder must still fit it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bdecf.config.loading import read_yaml
from bdecf.config.run import Config
from bdecf.data.partitioning import Mapper
from bdecf.members.learner.defaults import WIDE_CATALOGUE
from bdecf.model.migrations import with_earlier_defaults, with_earlier_widths
from bdecf.model.run_files import IDENTITY
from bdecf.training.read import Inputs, Sources, prepare


def prepare_in(
    folder: Path, sources: Sources, config: Config, shared: tuple[Path, Mapper] | None = None
) -> Inputs:
    """As `prepare`, with the defaults that held when the folder was made."""
    inputs = prepare(sources, as_first_meant(folder, config), shared)
    if len(inputs.items) <= WIDE_CATALOGUE:
        return inputs
    return replace(inputs, config=with_earlier_widths(inputs.config, config, _stored(folder)))


def as_first_meant(folder: Path, config: Config) -> Config:
    return with_earlier_defaults(config, _stored(folder))


def _stored(folder: Path) -> dict[str, Any]:
    stored = folder / "config.yaml"
    return read_yaml(stored) if stored.is_file() and (folder / IDENTITY).is_file() else {}
