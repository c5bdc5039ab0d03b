"""The error for a missing extra, and its install command."""

import json
import shlex
import sys
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest

from padtf.errors import DependencyError
from padtf.extras import EXTRA_MODULES, build_install_command, require_extras
from tests.helpers import REPOSITORY


@pytest.fixture
def fake_install(monkeypatch):
    """A function that makes `names` the only visible distributions, with `origin` as padtf's direct_url.json."""

    def install_distributions(origin=None, names=("padtf",)):
        for name in names:
            (directory := Path(f"{name.replace('-', '_')}-1.2.dist-info")).mkdir()
            (directory / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
        if origin:
            Path("padtf-1.2.dist-info/direct_url.json").write_text(json.dumps(origin).replace("HERE", str(Path.cwd())))
        find_distributions = metadata.distributions
        monkeypatch.setattr(
            metadata, "distributions", lambda name: find_distributions(name=name, path=[str(Path.cwd())])
        )

    return install_distributions


GIT_VCS_INFO = {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file://HERE/it%27s%20here", "dir_info": {}}, ["HERE/it's here[serve]"]),
        ({"url": "file://HERE", "dir_info": {"editable": True}}, ["-e", "HERE[serve]"]),
        ({"url": "https://example.com/a.whl", "archive_info": {}}, ["padtf[serve] @ https://example.com/a.whl"]),
        ({"url": "file://HERE", "vcs_info": GIT_VCS_INFO}, ["padtf[serve] @ git+file://localhostHERE@abc"]),
        (
            {"url": "ssh://git@example.com/a", "vcs_info": GIT_VCS_INFO, "subdirectory": "b"},
            ["padtf[serve] @ git+ssh://git@example.com/a@abc#subdirectory=b"],
        ),
        ({"url": "file://HERE/deleted.whl", "archive_info": {}}, ["padtf[serve]==1.2"]),
        (None, ["padtf[serve]==1.2"]),
    ],
)
def test_install_command_uses_recorded_origin(fake_install, origin, arguments):
    Path("it's here").mkdir()
    fake_install(origin)
    expected = [argument.replace("HERE", str(Path.cwd())) for argument in arguments]
    assert shlex.split(build_install_command("serve")) == [sys.executable, "-m", "pip", "install", *expected]


def test_install_command_uses_uv_and_checkout_without_pip(fake_install, monkeypatch):
    fake_install(names=())
    monkeypatch.setitem(sys.modules, "pip", None)
    arguments = ["uv", "pip", "install", "--python", sys.executable, f"{REPOSITORY}[beam,dlib]"]
    assert shlex.split(build_install_command("beam", "dlib")) == arguments


@pytest.mark.parametrize(
    ("distribution_name", "extra"),
    [("opencv-python-headless", "tensorflow"), ("opencv-python", "tensorflow-own-opencv"), ("tensorflow-tpu", "tpu")],
)
def test_install_command_preserves_installed_builds(fake_install, monkeypatch, distribution_name, extra):
    fake_install(names=("padtf", distribution_name))
    monkeypatch.setitem(sys.modules, "mtcnn", None)
    with (
        pytest.raises(DependencyError, match=rf"^train needs .*padtf\[{extra}\]"),
        require_extras("tensorflow", feature="train"),
    ):
        pytest.fail("the block must not run")


def test_require_extras_translates_only_missing_extra_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "dlib", None)
    import_with_translation = require_extras()(import_module)
    with pytest.raises(DependencyError, match=r"\[dlib\]"):
        import_with_translation("dlib")
    for name in ("no_such_package", "jinja2.no_such_module"):
        with pytest.raises(ModuleNotFoundError):
            import_with_translation(name)


def test_extras_are_declared_installed_and_documented():
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(EXTRA_MODULES) <= set(declared)
    with require_extras(*EXTRA_MODULES):
        install_doc = (REPOSITORY / "docs/install.md").read_text()
    assert [extra for extra in declared if f"`{extra}`" not in install_doc] == []
