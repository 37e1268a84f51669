"""The `bdecf` command."""

from bdecf.cli import doctor, exporting, server, serving, studies, training
from bdecf.cli.running import make_app, run_app

app = make_app("A recommender that knows how sure it is.")
for command in (
    training.inspect,
    training.train,
    training.evaluate,
    serving.predict,
    serving.recommend,
    serving.explain,
    serving.similar,
    serving.users_for,
    serving.update,
    exporting.export,
    server.serve,
    studies.tune,
    studies.reproduce,
    studies.report,
    doctor.doctor,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    run_app(app, arguments, "bdecf")
