"""`bdecf inspect`: what a run would read and decide, with nothing trained and no torch."""

from collections.abc import Mapping
from typing import Any

from bdecf.config.decisions import DECIDED
from bdecf.config.loading import run_settings
from bdecf.config.protocol import choose_protocol
from bdecf.data.interactions import Interactions
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.training.read_log import read_log


def inspect_data(
    source: Source, options: ReadOptions, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What `bdecf inspect --json` prints. `settings` holds what `--set` would."""
    log = read_log(source, options, run_settings(settings or {}), None)
    dataset = log.rows.settled()
    rows, summary = Interactions.from_dataset(dataset, log.settings.seed), dataset.summary()
    decided, _, notes = choose_protocol(log.settings, rows)
    chosen = decided.model_dump(mode="json", include={*DECIDED, "split", "horizon"})
    return summary | {"notes": summary["notes"] + notes, "settings": chosen}
