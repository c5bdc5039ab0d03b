import os
import subprocess
import sys
import tempfile
import uuid
import warnings
from pathlib import Path

import pytest

from padtf.errors import DataWarning, PadError
from padtf.files.atomic import atomic_directory, atomic_file, write_atomically
from padtf.files.directories import lock_directory, private_temporary_directory, require_empty_directory
from padtf.files.paths import parse_path
from padtf.media.discovery import warn_skipped_files
from padtf.records.dataset import Records
from padtf.simulate import SIMULATED_MARKER_FILE
from tests.files.counting_filesystem import CountingFileSystem
from tests.helpers import run_python


@pytest.fixture(params=["ram", "memory"])
def bucket(request):
    return parse_path(f"{request.param}://{uuid.uuid4().hex}/a b/")


def test_parse_path_returns_local_path_without_importing_remote_libraries():
    assert [parse_path(text) for text in ("a/b", "file:///a/b", "a/b://c")] == [
        Path("a/b"),
        Path("/a/b"),
        Path("a/b:/c"),
    ]
    run_python("-c", "import sys, padtf.jobs.metrics; assert not {'upath', 'fsspec', 'tensorflow'} & set(sys.modules)")


def test_parse_path_supports_gs_uri_without_extra_packages():
    shard = parse_path("gs://bucket/records/") / "shard"  # No connection is opened.
    assert (str(shard), str(shard.parent), shard.name) == ("gs://bucket/records/shard", "gs://bucket/records", "shard")
    assert "gs" in shard.fs.protocol


@pytest.mark.parametrize("uri", ["nosuch://bucket/records", "ram://"])
def test_parse_path_rejects_unsupported_uri(uri):
    with pytest.raises(PadError, match=uri):
        parse_path(uri)


def test_bucket_supports_write_list_and_read(bucket):
    contents = {"empty": b"", "large": os.urandom(6_000_000)}  # more than fsspec's block
    with lock_directory(bucket):
        bucket.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            write_atomically(bucket / name, b"old")
            write_atomically(bucket / name, content)
    assert {file.name: file.read_bytes() for file in bucket.iterdir()} == contents
    with pytest.raises(FileNotFoundError, match="gone"):
        (bucket / "gone").read_bytes()
    assert not list(Path().iterdir())


def write_sample_directory(directory):
    with atomic_directory(directory, marker_name="index") as staging_directory:
        (staging_directory / "more").mkdir()
        for name in ("index", "more/weights", "rest"):
            (staging_directory / name).write_text(name)


def test_atomic_directory_rolls_back_failed_upload(bucket, monkeypatch):
    write = type(bucket).write_bytes

    def write_until_quota(path, content):
        if path.name == "rest":
            raise OSError("over quota")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="over quota"):
        patch.setattr(type(bucket), "write_bytes", write_until_quota)
        write_sample_directory(bucket)
    write_sample_directory(bucket)
    assert (bucket / "more" / "weights").read_text() == "more/weights"
    with pytest.raises(PadError, match="not empty"):
        require_empty_directory(bucket)


def test_atomic_directory_uploads_marker_last():
    write_sample_directory(parse_path("counted://order"))
    assert CountingFileSystem.written[-3:] == ["/order/more/weights", "/order/rest", "/order/index"]


def test_temporary_directory_is_private_and_removed_only_after_owner_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    program = "from padtf.files.directories import private_temporary_directory as create\n"
    program += "with create() as directory: print(directory); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-u", "-c", program], text=True, **options) as process:
        other_directory = Path(process.stdout.readline().strip())
        with private_temporary_directory() as directory, private_temporary_directory():
            assert directory.parent.stat().st_mode & 0o077 == 0
            assert (other_directory.is_dir(), directory.is_dir()) == (True, True)
        process.kill()
    with private_temporary_directory():
        assert not other_directory.parent.exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--root", "--records"])
def test_prepare_rejects_remote_paths(cli, option):
    options = {"--root": ".", "--records": "records"} | {option: "memory://bucket/x"}
    error_message = cli.fails(
        "prepare", "--dataset", "folder", *(argument for pair in options.items() for argument in pair)
    )
    assert f"{option} must be a local or mounted path, not memory://bucket/x" in error_message


@pytest.mark.parametrize(
    "command",
    [
        "predict",
        "predict a.jpg --overlay",
        "predict a.jpg --model",
        "serve --port 0 --record",
        "serve --port 0 --model",
    ],
)
def test_predict_and_serve_reject_remote_paths(cli, command):
    model = [] if "--model" in command else ["--model", "gone"]
    assert "must be a local or mounted path, not memory://bucket/x" in cli.fails(
        *command.split(), "memory://bucket/x", *model
    )
    assert not list(Path().iterdir())


def test_missing_remote_records_error_suggests_local_prepare():
    with pytest.raises(PadError, match=r"--root DIR`, and copy the records there$"):
        Records.find("nuaa", parse_path("memory://bucket/none"))


def test_warn_skipped_files_ignores_simulated_marker():
    with warnings.catch_warnings(action="error"):
        warn_skipped_files([SIMULATED_MARKER_FILE, f"demo/{SIMULATED_MARKER_FILE}"])
    with pytest.warns(DataWarning, match=r"1 \.txt"):
        warn_skipped_files([SIMULATED_MARKER_FILE, "notes.txt"])


@pytest.mark.parametrize("name", ["a.jpg", "é" * 125 + "a.jpg"], ids=["short", "255-bytes"])
def test_atomic_file_replaces_target_only_on_success(name):
    with atomic_file(path := Path(name)) as temporary_path:
        temporary_path.write_bytes(b"old")
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as temporary_path:
        temporary_path.write_bytes(b"new")
        raise KeyboardInterrupt
    assert {file: file.read_bytes() for file in Path().iterdir()} == {path: b"old"}
