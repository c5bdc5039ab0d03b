from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fixture_cache import FixtureCache


def write_entry(directory):
    directory.mkdir()  # raises FileExistsError on a second build
    (directory / "file").write_text("original")


def test_concurrent_sessions_build_once_and_get_independent_copies(tmp_path):
    builds = []

    def copy_entry(session_name):
        cache = FixtureCache(tmp_path / "shared", tmp_path / session_name)
        return cache.copy_entry("entry", lambda directory: builds.append(write_entry(directory)))

    with ThreadPoolExecutor() as pool:
        first_copy, second_copy = pool.map(copy_entry, ["first", "second"])
    (first_copy / "file").write_text("modified")
    assert [(copy / "file").read_text() for copy in (second_copy, copy_entry("third"))] == ["original"] * 2
    assert len(builds) == 1


def test_an_interrupted_build_is_not_reused(tmp_path):
    def fail_midway(directory):
        directory.mkdir()
        raise RuntimeError

    cache = FixtureCache(tmp_path / "shared", tmp_path / "session")
    with pytest.raises(RuntimeError):
        cache.build_once("entry", fail_midway)
    assert (cache.build_once("entry", write_entry) / "file").read_text() == "original"
