import struct
import threading

from tensorboardX.proto.event_pb2 import Event

from bdecf.training.curves import write_epoch


def events(file):
    """A record is its length in 8 bytes, a checksum of 4, the event, and another checksum."""
    rest = file.read_bytes()
    while rest:
        end = 12 + struct.unpack("<Q", rest[:8])[0]
        yield Event.FromString(rest[12:end])
        rest = rest[end + 4 :]


def test_each_epochs_figures_are_written_without_a_thread_that_could_hold_up_the_exit(
    tmp_path, monkeypatch
):
    monkeypatch.delattr(threading.Thread, "start")
    write_epoch(tmp_path / "als", 1, {"loss": 0.5, "items": 80})
    write_epoch(tmp_path / "als", 2, {"loss": 0.25})
    found = {
        (event.step, figure.tag): figure.simple_value
        for file in tmp_path.glob("als/events.out.tfevents.*")
        for event in events(file)
        for figure in event.summary.value
    }
    assert found == {(1, "loss"): 0.5, (1, "items"): 80, (2, "loss"): 0.25}
