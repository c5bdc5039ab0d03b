"""The oneDNN default that importing padtf sets."""

import platform
import sys

import pytest

from tests.helpers import run_python

ONEDNN_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the default is for Linux x86-64")
@pytest.mark.parametrize(
    ("setup", "expected"),
    [("pass", "1"), (f"os.environ['{ONEDNN_VARIABLE}'] = '0'", "0"), ("sys.modules['tensorflow'] = os", "None")],
    ids=["default", "set by the user", "tensorflow already imported"],
)
def test_importing_padtf_enables_onednn(monkeypatch, setup, expected):
    monkeypatch.delenv(ONEDNN_VARIABLE, raising=False)
    program = f"import os, sys; {setup}; import padtf; print(os.environ.get('{ONEDNN_VARIABLE}'))"
    assert run_python("-c", program).stdout.strip() == expected
