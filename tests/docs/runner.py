"""Executes the code blocks of a page in this process."""

import contextlib
import queue
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from padtf.backbones.siglip.checkpoint import get_checkpoint_path
from padtf.backbones.siglip.encoders import SiglipConfig
from padtf.jobs import export, serve
from padtf.recipes import patch_shuffle
from padtf.recipes.base import Fitted
from padtf.recipes.mobile.recipe import Mobile
from padtf.recipes.ready.image_encoder import ImageEncoder
from padtf.recipes.svm.recipe import SvmRecipe
from padtf.runs.ready import open_run
from padtf.simulate.frames import simulate_frame
from tests.docs.inputs import FRAME_SIZE, SUBJECTS, write_recording
from tests.docs.markdown import find_missing_lines, parse_steps
from tests.helpers import REPOSITORY

# Any other line must run, and succeed.
SKIPPED_COMMANDS = {
    r"pip install |make (demo|test)": "installs packages, as tests/install and CI do",
    r"padtf demo": "tests/jobs/test_demo.py runs it",
    r".*gs://": "needs a bucket: tests/export/test_buckets.py has one in memory",
    r"mkdir site |npm |python -m http\.server": "tests/export/test_static.py installs and serves that page",
    r"cd android|gradle |\./gradlew |mkdir -p sample|cp .*EXPORT": "needs the Android SDK",
    r"padtf reproduce patches": "32 trainings: tests/jobs/test_experiments.py runs fewer",
}


class _ExportValidatedError(Exception):
    """Raised in place of conversion, with the output directory, once an export has passed its checks."""


def install_fast_substitutes(monkeypatch, run, exported, ready_export):
    """Replace the slowest steps, as converting a network takes 20 to 60 s and training takes longer.

    - The first paper's recipe takes one step on a small backbone, and `mobile` takes the session's weights.
    - A recipe is trained once, or an SVM once for each reader, and later commands get the same weights.
    - Adapting the ready model uses one layer of its encoder.
    - `export` checks its options, run and records, and then copies an export of the same kind. Only the first
      stereo model is converted. `serve` takes any free port.
    - An evaluation's report leaves out its curves, which take half a second to draw.

    Readers, `prepare`, thresholds, figures and verdicts run as they are.
    """
    results = {}

    def memoize(kind, method, get_key):
        function = getattr(kind, method)

        def call_memoized(recipe, first, *arguments):
            if (key := (method, recipe, get_key(first))) not in results:
                results[key] = function(recipe, first, *arguments)
            return results[key]

        monkeypatch.setattr(kind, method, call_memoized)

    small = replace(patch_shuffle.PATCH_SHUFFLE, backbone="mobilenet-short", steps=1, batch=2)
    session_fit = Fitted(run.load_weights(), run.result["training"], run.result["thresholds"]["frame"])
    monkeypatch.setattr(patch_shuffle, "PATCH_SHUFFLE", small)
    memoize(patch_shuffle.PatchShuffle, "fit", lambda training: None)
    memoize(SvmRecipe, "fit", lambda training: training.train.subsets[0].records.settings.reader)
    monkeypatch.setattr(Mobile, "fit", lambda *_: session_fit)
    for kind in (patch_shuffle.PatchShuffle, Mobile, SvmRecipe):
        memoize(kind, "load", lambda weights: sum(zlib.crc32(values.tobytes()) for values in weights.values()))
    monkeypatch.setattr("padtf.reporting.plots.plot_curves", lambda *_: "data:,")
    one_layer_encoder = ImageEncoder(get_checkpoint_path(), SiglipConfig(layers=1))
    monkeypatch.setattr("padtf.recipes.ready.recipe.get_image_encoder", lambda: one_layer_encoder)

    converted, real_export = {"mobile": exported, "ready": ready_export}, export.export

    def stop_before_conversion(directory, *_, **__):
        raise _ExportValidatedError(directory)

    def copy_export(run, **options):
        kind = "stereo" if options["rig"] else open_run(run).settings["recipe"]["name"]
        if kind not in converted:
            converted[kind] = real_export(run, **options).resolve()
            return converted[kind]
        with monkeypatch.context() as inner, pytest.raises(_ExportValidatedError) as raised:
            inner.setattr(export, "atomic_directory", stop_before_conversion)
            real_export(run, **options)
        return symlink_tree(converted[kind], *raised.value.args)

    monkeypatch.setattr(export, "export", copy_export)


def symlink_tree(source, target):
    return shutil.copytree(source, target, copy_function=lambda file, link: Path(link).symlink_to(file))


class PageRunner(contextlib.ExitStack):
    """Executes pages. On exit, it stops the servers that they started."""

    def __init__(self, monkeypatch, capsys):
        super().__init__()
        self._monkeypatch, self._capsys, self._serve, self._url = monkeypatch, capsys, serve.serve, None
        monkeypatch.setenv("PADTF_DEBUG", "1")
        monkeypatch.setattr(serve, "serve", self._start_server)

    def run_page(self, text, *, exact=False):
        namespace = {"camera": [simulate_frame("live", 0, FRAME_SIZE)]}  # the Python blocks of a page share these
        for step in parse_steps(text):
            self._capsys.readouterr()
            if step.language == "python":
                exec(step.code, namespace)
            lines = step.code.splitlines() if step.language == "sh" else []
            run = [line for line in lines if not any(re.match(rule, line) for rule in SKIPPED_COMMANDS)]
            for line in run:
                self._run_line(line)
            # The session's dataset stands in for the demo's.
            output = re.sub(r"\bsim\b", "demo", "".join(self._capsys.readouterr()))
            if run or not lines:
                assert find_missing_lines(step.expected_lines, output, exact=exact) == [], (
                    f"{step.code}\nprinted:\n{output}"
                )

    def _run_line(self, line):
        program, *argv = shlex.split(line.replace("~/", "").partition(" > ")[0], comments=True)
        if program == "curl":
            return self._run_curl(*(word.replace("http://127.0.0.1:8000/", self._url) for word in argv))
        assert program in ("padtf", "python"), f"no rule runs or skips: {line}"
        script = REPOSITORY / (argv.pop(0) if program == "python" else "padtf/__main__.py")
        self._monkeypatch.setattr(sys, "argv", [program, *argv])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(script, run_name="__main__")
        assert not stop.value.code, f"{line}\n{self._capsys.readouterr().err}"

    def _run_curl(self, *argv):
        assert argv[-1].startswith(self._url), "only the test's own server is asked"
        command = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", *argv]
        print(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout)

    def _start_server(self, **options):
        started = queue.Queue()
        options |= {"port": 0, "started": lambda *details: started.put(details)}
        server = threading.Thread(target=self._serve, kwargs=options)
        server.start()
        self._url, stop = started.get(timeout=60)
        self.callback(server.join)
        self.callback(stop)
        for name in SUBJECTS[:3] if options["record"] else ():  # as the page would
            for kind, labels in {"live": "label=bona_fide", "print": "label=attack&species=print"}.items():
                clip = write_recording("recorded.mp4", kind, 20)
                self._run_curl("-F", f"file=@{clip}", f"{self._url}clips?subject={name}&{labels}")
