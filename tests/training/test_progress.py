"""A run's forecast of its own time."""

import pytest

from bdecf.training.progress import Progress
from tests.support import LAST_ITEM, train_briefly, visits


@pytest.fixture
def timed(caplog):
    """Progress on a clock by which each unit of work takes 6 seconds."""
    caplog.set_level("INFO", "bdecf")
    return (progress := Progress(lambda: 6 * progress.done))


def test_it_says_early_how_long_the_run_needs_and_then_a_line_for_each_tenth(timed, caplog):
    timed.expect(100, least=40)
    for step in range(100):
        timed.advance(1, f"step {step + 1}")
    first, second, *others = caplog.messages
    assert first == "This run needs about 9 min more, or 3 min if the learners add little."
    assert (second, len(others)) == ("16%, about 8 min left: step 16", 8)


def test_a_long_run_speaks_within_a_minute_and_then_every_five(timed, caplog):
    timed.expect(10_000)
    for _ in range(60):
        timed.advance(1, "fitting")
    assert caplog.messages == [
        "This run needs about 16.7 h more.",
        "0%, about 16.6 h left: fitting",
    ]


def test_kept_fits_do_not_make_a_resumed_run_look_fast(timed, caplog):
    timed.expect(1000)
    timed.skip(900)
    timed.advance(10, "fitting")
    timed.advance(10, "fitting")
    assert caplog.messages == ["This run needs about 8 min more."]


def test_the_time_to_start_is_no_part_of_the_pace(caplog):
    caplog.set_level("INFO", "bdecf")
    progress = Progress(lambda: 1000 + 6 * progress.done if progress.done else 0)
    progress.expect(100)
    for _ in range(10):
        progress.advance(1, "fitting")
    assert caplog.messages == ["This run needs about 9 min more."]


def test_first_jobs_that_end_side_by_side_do_not_set_the_pace(caplog):
    caplog.set_level("INFO", "bdecf")
    # Two workers, each of which takes a minute for ten units.
    progress = Progress(lambda: {0: 0, 10: 60, 20: 61, 30: 120}[progress.done])
    progress.expect(100)
    for _ in range(3):
        progress.advance(10, "fitting")
    assert caplog.messages == ["This run needs about 4 min more."]


@pytest.mark.parametrize("settings", [{}, LAST_ITEM], ids=["replay", "folds"])
def test_the_work_that_is_done_is_the_work_that_was_expected(settings, monkeypatch):
    seen, advance = [], Progress.advance
    monkeypatch.setattr(
        Progress, "advance", lambda own, *x: advance(own, *x) or seen.append((own.done, own.total))
    )
    train_briefly(visits(before=108), settings=settings, test=True)
    (_, first), (done, last) = seen[0], seen[-1]
    assert last == pytest.approx(first, rel=0.25)
    assert 0.7 * last < done <= last
