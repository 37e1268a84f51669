"""What the learners add to the other members, and what ten add to the best one of them.

Three runs differ only in their members, and are judged on the same test rows.
"""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from measuring import emit

import bdecf
from bdecf.config.loading import load_config, parse_overrides
from bdecf.model.run_files import METRICS
from bdecf.training.run_folder import RunFolder


def main(
    data: str,
    out: Path,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
    workers: int | None = None,
) -> None:
    """Finished runs in OUT are judged as they are."""
    settings, learners = parse_overrides(assignments or []), list(load_config().learners)

    def run(name: str, kept: list[str]) -> Path:
        dropped = {f"members.{x}": None for x in learners if x not in kept}
        if name != "ten" and not (out / name).exists():  # an unfinished run keeps these fits
            shutil.copytree(
                out / "ten", out / name, ignore=shutil.ignore_patterns(METRICS, "model")
            )
        if not RunFolder(out / name).is_finished:
            bdecf.train(data, out / name, settings=settings | dropped, workers=workers)
        return out / name

    metrics = RunFolder(ten := run("ten", learners)).read_metrics()
    best = max(learners, key=lambda name: metrics["validation"][name]["NDCG@10"])
    for name, kept in (("none", []), ("one", [best])):
        found = bdecf.evaluate(ten, against=run(name, kept), workers=workers)
        emit("ten", kept=kept, **found["against"]["returning"]["metrics"]["NDCG@10"])


if __name__ == "__main__":
    typer.run(main)
