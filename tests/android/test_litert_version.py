"""Runs exports on the LiteRT version that the Android library pins, which is older than the one that writes them."""

import json
import re
from pathlib import Path

import pytest

import padtf
from padtf.export.golden import write_golden_cases
from tests.helpers import REPOSITORY, run_python

(VERSION,) = re.findall(r"litert:litert:([\d.]+)", (REPOSITORY / "android/padtf/build.gradle.kts").read_text())

PROGRAM = """
import json, sys
import ai_edge_litert, padtf

model, cases = padtf.load(sys.argv[1]), json.load(open("golden/expected.json"))["cases"]
results = [model.predict("golden/" + case["file"], rotation=case["rotation"]) for case in cases]
print(json.dumps([ai_edge_litert.__file__, cases, [result.to_dict() for result in results]]))
"""


@pytest.fixture(scope="module")
def android_litert_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("litert")
    run_python("-m", "pip", "install", "--no-deps", "--no-compile", "--target", directory, f"ai-edge-litert=={VERSION}")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["exported", "ready_export"])
def test_golden_cases_match_on_android_litert_version(android_litert_directory, fixture, request):
    export = request.getfixturevalue(fixture)
    write_golden_cases(padtf.load(export), Path("golden"))  # the ready model is cached without them
    process = run_python("-c", PROGRAM, export, PYTHONPATH=str(android_litert_directory))
    library, cases, results = json.loads(process.stdout)
    assert library.startswith(str(android_litert_directory))
    assert {case["score"] is None for case in cases} == {True, False}
    assert [result["verdict"] for result in results] == [case["verdict"] for case in cases]
    # Within the tolerance of the on-device GoldenTest.
    assert [result["score"] for result in results] == pytest.approx([case["score"] for case in cases], abs=0.01)


def test_docs_name_android_litert_version():
    assert f"litert:litert:{VERSION}" in (REPOSITORY / "docs/android.md").read_text()
