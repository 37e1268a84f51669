"""Training curves, as files for TensorBoard."""

import time
from contextlib import closing
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from bdecf.io.files import writing_to


def write_epoch(folder: Path, epoch: int, figures: dict[str, float]) -> None:
    """Not by `SummaryWriter`: a signal while its queue's thread starts keeps Python from ending."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # A file is named by the second, so quick epochs need the suffix to stay apart.
        with closing(EventsWriter(str(folder / "events"), f".{epoch}")) as writer:
            for name, value in figures.items():
                summary = scalar(name, value)
                writer.write_event(Event(wall_time=time.time(), step=epoch, summary=summary))
