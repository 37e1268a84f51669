"""Data, runs and exports at s3:// and gs:// addresses, on servers on loopback.

S3 is moto's. Set BDECF_TEST_S3 for another.
"""

import os
import subprocess
import sys
import threading
import time
import uuid
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs

import bdecf
from bdecf.data.reading import read_dataset
from bdecf.errors import InputError
from bdecf.io import lease, parts, remote
from bdecf.io.remote import as_path, copy_file, listing, remove_folder
from bdecf.model.storage import LAYOUT
from bdecf.server.live import LiveModel
from bdecf.training import run as running
from tests.io.test_reading_folders import rows_of, with_deletion_vector
from tests.support import ratings, some_pairs, train_briefly

# In a process of its own, since Arrow holds the GIL during some of its requests.
GCS_SERVER = """
import sys
from gcp_storage_emulator.server import create_server

with create_server("127.0.0.1", 0, in_memory=True) as server:
    print(server._api._httpd.server_port, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def server():
    """On loopback. While `failing` is set, it answers every request with an error."""
    state = SimpleNamespace(url=os.environ.get("BDECF_TEST_S3"), failing=False, refused=0)
    state.before_copy = lambda: None
    if state.url:
        yield state
        return
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    moto = create_backend_app("s3")

    def app(environ, start_response):
        if "HTTP_X_AMZ_COPY_SOURCE" in environ:
            state.before_copy()
        if not state.failing:
            return moto(environ, start_response)
        state.refused += 1
        start_response("503 Slow Down", [("Content-Length", "0"), ("Connection", "close")])
        return []

    http = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    state.url = f"http://127.0.0.1:{http.port}"
    yield state
    http.shutdown()


@pytest.fixture
def bucket(server, no_cloud, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setattr(lease, "SECONDS", 6.0)
    name = uuid.uuid4().hex
    fs.S3FileSystem(endpoint_override=server.url, allow_bucket_creation=True).create_dir(name)
    return f"s3://{name}"


@pytest.fixture(scope="module")
def gcs_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", GCS_SERVER], **pipes) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


@pytest.fixture
def gcs_bucket(gcs_server, monkeypatch):
    """The client is anonymous, so that it asks no metadata address for credentials."""
    client = partial(fs.GcsFileSystem, anonymous=True, scheme="http", endpoint_override=gcs_server)
    monkeypatch.setattr(fs, "GcsFileSystem", client)
    client(project_id="testing").create_dir(name := uuid.uuid4().hex)
    return f"gs://{name}"


@pytest.fixture(params=["bucket", "gcs_bucket"], ids=["s3", "gs"])
def any_bucket(request):
    return as_path(request.getfixturevalue(request.param))


def upload(folder, address):
    for file in folder.rglob("*"):
        if file.is_file():
            (address / file.relative_to(folder)).write_bytes(file.read_bytes())


def scores(model):
    return model.predict(some_pairs())["score"].tolist()


def test_a_run_that_is_lost_with_its_machine_keeps_its_fits(bucket, monkeypatch, caplog, cli):
    as_path(f"{bucket}/ratings.csv").write_bytes(ratings().to_csv(index=False).encode())
    arguments = f"{bucket}/ratings.csv", f"{bucket}/run"
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(running, "save_model", lambda *_: 1 / 0)
        train_briefly(*arguments, test=True)
    with caplog.at_level("DEBUG", "bdecf"):
        train_briefly(*arguments, test=True)
    assert "Keeping" in caplog.text and "epoch" not in caplog.text.rpartition("Keeping")[2]
    assert scores(bdecf.load(f"{bucket}/run")) == scores(train_briefly(ratings(), test=True))
    assert bdecf.evaluate(f"{bucket}/run", workers=0)["sampled"]["ensemble"]["HR@10"] > 0.1
    assert cli("recommend", f"{bucket}/run", "--user", "u1", "--out", f"{bucket}/top.csv").code == 0
    assert len(pd.read_csv(as_path(f"{bucket}/top.csv").open("rb"))) == 10
    assert cli("report", f"{bucket}/run").out.strip() == f"{bucket}/run/report.html"

    bdecf.load(f"{bucket}/run").pruned(0.5).save(f"{bucket}/run/model")
    assert as_path(f"{bucket}/run/superseded/metrics.json").is_file()
    assert not as_path(f"{bucket}/run/metrics.json").exists()


@pytest.mark.slow
def test_partitions_and_an_export_lie_in_the_store(any_bucket, tmp_path, small_sample):
    bucket = str(any_bucket)
    (data := tmp_path / "data").mkdir()
    for number, part in ratings().groupby(ratings().index % 2):
        as_path(f"{bucket}/data/{number}.parquet").write_bytes(part.to_parquet(index=False))
        part.to_parquet(data / f"{number}.parquet", index=False)
    settings = {"partition_rows": 1000}
    train_briefly(f"{bucket}/data", f"{bucket}/run", settings)
    on_disk = train_briefly(data, tmp_path / "run", settings)
    assert scores(bdecf.load(f"{bucket}/run")) == scores(on_disk)
    assert not any(".rows/" in str(x) for x in listing(as_path(f"{bucket}/run"), recursive=True))
    bdecf.export(f"{bucket}/run", f"{bucket}/export", verbose=False)
    live = LiveModel(as_path(f"{bucket}/export"))
    assert len(live.current.engine.known.users) == 200
    bdecf.export(f"{bucket}/run", f"{bucket}/export", users=False, verbose=False)
    live.refresh()
    assert (live.switches, len(live.current.engine.known.users)) == (1, 0)


def test_a_kill_at_any_point_of_a_save_leaves_the_last_model(bucket, model, monkeypatch):
    model.save(folder := f"{bucket}/model")
    other, copy, done = model.pruned(0.9), parts.copy_file, []

    def copy_and_look(source, target):
        copy(source, target)
        if source.parent != as_path(folder):
            manifest = LAYOUT.open(as_path(folder))
            assert all(manifest.stored(part) for part in manifest.checksums)
            done.append(target.name)
            if len(done) == 8:
                raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(parts, "copy_file", copy_and_look)
        other.save(folder)
    assert scores(bdecf.load(folder)) == scores(model)
    other.save(folder)
    assert scores(bdecf.load(folder)) == scores(other) != scores(model)


def test_a_second_writer_is_refused_and_a_dead_one_is_outwaited(bucket, model):
    folder = as_path(f"{bucket}/model")
    with lease.leased(folder), pytest.raises(InputError, match=f"Another run is using {folder}"):
        model.save(folder)
    dead = lease._acquire(folder)
    with lease.leased(folder), pytest.raises(InputError, match=r"has taken .* over"):
        dead.check()


@pytest.mark.skipif("BDECF_TEST_S3" in os.environ, reason="only moto's server can be made to fail")
def test_a_server_that_fails_for_a_while_loses_nothing(bucket, server, model, monkeypatch):
    copy = parts.copy_file

    def recover():
        time.sleep(1.5)
        server.failing = False

    def fail_once(source, target):
        if not server.refused and target.name.startswith("stack"):
            server.failing = True
            threading.Thread(target=recover).start()
        copy(source, target)

    monkeypatch.setattr(parts, "copy_file", fail_once)
    model.save(f"{bucket}/model")
    assert server.refused > 2 and scores(bdecf.load(f"{bucket}/model")) == scores(model)


def test_mistakes_name_the_address(bucket):
    as_path(f"{bucket}/notes/a.csv").write_bytes(b"user,item,rating\n1,2,good\n")
    for data, out, message in (
        (f"{bucket}/absent.csv", None, f"no file '{bucket}/absent.csv'"),
        (f"{bucket}/notes/a.csv", None, f"{bucket}/notes/a.csv: line 2"),
        (ratings(), f"{bucket}/notes", f"{bucket}/notes holds other files"),
    ):
        with pytest.raises(InputError, match=message):
            train_briefly(data, out)


@pytest.mark.skipif("BDECF_TEST_S3" in os.environ, reason="a server may make a bucket on demand")
def test_a_bucket_that_does_not_exist_is_named(bucket):
    with pytest.raises(InputError, match=f"Cannot reach {bucket}x/run"):
        train_briefly(ratings(), f"{bucket}x/run")


def test_a_folder_with_no_marker_is_listed_kept_from_a_run_and_removed(any_bucket):
    names = ["photos/2024/a.jpg", "photos/2024/may/b.jpg", "photos-old/c.jpg"]
    for name in names:
        (any_bucket / name).write_bytes(b"x")
    folder = any_bucket / "photos"
    assert list(folder.iterdir()) == [folder / "2024"]
    with pytest.raises(InputError, match=f"{folder} holds other files"):
        train_briefly(ratings(), str(folder))
    remove_folder(folder)
    assert not folder.exists() and (any_bucket / names[2]).is_file()


def test_a_model_is_saved_to_gcs_and_replaced_there(gcs_bucket, model):
    for saved in (model, model.pruned(0.9)):
        saved.save(f"{gcs_bucket}/model")
        assert scores(bdecf.load(f"{gcs_bucket}/model")) == scores(saved)


@pytest.mark.slow
@pytest.mark.skipif("BDECF_TEST_S3" in os.environ, reason="only moto's server can be made slow")
def test_a_copy_that_keeps_the_server_silent_is_waited_for(bucket, server, monkeypatch):
    (source := as_path(f"{bucket}/a")).write_bytes(b"x")
    copies = []

    def slow_at_first():
        copies.append(source)
        if len(copies) == 1:
            time.sleep(12)  # the SDK gives up after 3 s, which curl notices up to 6 s late

    monkeypatch.setattr(server, "before_copy", slow_at_first)
    monkeypatch.setattr(remote, "SILENT_SECONDS", 1)
    copy_file(source, source.with_name("b"))
    assert len(copies) == 1 and source.with_name("b").read_bytes() == b"x"


def test_a_folder_of_parquet_is_read_as_on_a_disk(any_bucket):
    log, part = any_bucket / "log", pd.DataFrame({"item": [1]}).to_parquet(index=False)
    for name in ("user=007/000000_0", "user=a%2Fb c/0.parquet"):
        (log / name).write_bytes(part)
    (log / "_SUCCESS").write_bytes(b"")
    assert rows_of(log) == [(1, "007"), (1, "a/b c")]
    for name, content, message in (
        ("user=1/cut.parquet", part[:-9], "cut.parquet cannot be read"),
        ("late.csv", b"user,item", "late.csv is not Parquet"),
        ("_late", part, "_late holds rows"),
        ("metadata/v1.metadata.json", b"{}", "is an Apache Iceberg table"),
    ):
        (log / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_dataset(str(log))
    with pytest.raises(InputError, match="lies inside an Apache Iceberg table"):
        read_dataset(f"{log}/user=007")


def test_a_delta_table_is_read_as_on_a_disk(bucket, tmp_path):
    with_deletion_vector(tmp_path, {"user": [*"abcd"], "item": [1, 2, 3, 4]}, [1, 2])
    upload(tmp_path, table := as_path(f"{bucket}/my table"))
    assert rows_of(table) == [("a", 1, "a b%"), ("d", 4, "a b%")]
    with pytest.raises(InputError, match=f"lies inside a Delta table, {table},"):
        read_dataset(f"{table}/shop=a%20b%25")


@pytest.mark.slow
def test_a_partitioned_run_on_a_delta_table_lacks_its_deleted_user(bucket, tmp_path, small_sample):
    write_deltalake(tmp_path, ratings(), partition_by="rating")
    DeltaTable(tmp_path).delete("\"user\" = 'u1'")
    upload(tmp_path, as_path(f"{bucket}/table"))
    train_briefly(f"{bucket}/table", f"{bucket}/run", {"partition_rows": 1000})
    model = bdecf.load(f"{bucket}/run")
    assert len(model.recommend("u2", k=3)) == 3
    with pytest.raises(InputError, match="knows no user 'u1'"):
        model.recommend("u1", unknown="error")


@pytest.mark.slow
def test_no_input_and_no_shops_file_is_replaced_in_a_store(bucket, timed_run, cli):
    (pairs := as_path(f"{bucket}/shop/users.parquet")).write_bytes(some_pairs().to_parquet())
    assert "is the input" in cli("predict", timed_run, pairs, "--out", pairs).err
    export = ["export", timed_run, "--out", f"{bucket}/export", "--vectors"]
    assert "did not write" in cli(*export, pairs.parent).err
    assert pairs.read_bytes() == some_pairs().to_parquet()
    assert [cli(*export, f"{bucket}/vectors").code for _ in range(2)] == [0, 0]
