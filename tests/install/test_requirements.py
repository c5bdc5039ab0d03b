"""The version ranges in pyproject.toml, which an install without pins resolves."""

import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from padtf import extras
from tests.helpers import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def collect_requirements(*extra_names):
    """Return the intersection of the version ranges of each package, for the base install and `extra_names`."""
    ranges = {}
    lines = PROJECT["dependencies"] + [f"padtf[{name}]" for name in extra_names]
    while lines:
        requirement = Requirement(lines.pop())
        if requirement.name == "padtf":
            lines += [line for name in requirement.extras for line in PROJECT["optional-dependencies"][name]]
        else:
            ranges[requirement.name] = ranges.get(requirement.name, SpecifierSet()) & requirement.specifier
    return ranges


@pytest.mark.parametrize("extra", ["tensorflow", "tensorflow-own-opencv", "gpu", "tpu"])
def test_tensorflow_extras_exclude_incompatible_numpy(extra):
    assert "2.6.0" not in collect_requirements(extra)["numpy"]


def test_heif_decoder_is_pillow_heif():
    assert {name for name in collect_requirements() if "heif" in name} == {"pillow-heif"}


def test_requires_python_allows_tensorflow_tpu():
    assert "3.13.0" in SpecifierSet(PROJECT["requires-python"])
    assert "2.20.0" in collect_requirements("tpu")["tensorflow-tpu"]


def test_every_requirement_has_pin_within_range():
    text = (REPOSITORY / "requirements.txt").read_text() + (REPOSITORY / "requirements-dev.txt").read_text()
    pins = dict(line.split()[0].split("==") for line in text.splitlines() if "==" in line)
    ranges = collect_requirements("dev")
    assert pins.keys() == ranges.keys()
    assert [name for name, version in pins.items() if version not in ranges[name]] == []


def test_base_modules_cover_base_dependencies():
    distributions = metadata.packages_distributions()
    covered = {canonicalize_name(name) for module in extras.BASE_MODULES for name in distributions[module]}
    assert covered == collect_requirements().keys()
