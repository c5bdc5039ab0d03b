"""The manual's commands and Python blocks run, and print what the pages show. `runner.py` lists the substitutes."""

import re
from pathlib import Path

import pytest

from padtf.cli import cli as group
from padtf.jobs.train import train
from tests.docs import inputs
from tests.docs.markdown import find_commands, find_missing_lines, parse_blocks, parse_steps
from tests.docs.runner import SKIPPED_COMMANDS, PageRunner, install_fast_substitutes, symlink_tree
from tests.helpers import REPOSITORY

PAGES = {page.name: page.read_text("utf-8") for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"))}
EXCLUDED_PAGES = {
    "glossary.md": "it has no commands",
    "platforms.md": "it has no commands",
    "extending.md": "tests/test_plugins.py follows it",
    "results.md": "its commands measure on real datasets",
    "training.md": "its commands set up accelerators",
}


@pytest.fixture(scope="module")
def fast_substitutes(run, exported, ready_export):
    with pytest.MonkeyPatch.context() as patch:
        install_fast_substitutes(patch, run, exported, ready_export)
        yield


@pytest.fixture
def runner(monkeypatch, capsys):
    with PageRunner(monkeypatch, capsys) as runner:
        yield runner


def set_up_readme(_):
    inputs.write_photos()
    inputs.write_dataset("stills", "captures")
    inputs.write_dataset("replay_mobile", "data/replay-mobile")


def set_up_own_data(_):
    inputs.write_dataset("captures", "captures")
    inputs.write_recording("kiosk/monday.mp4", "live")


def set_up_benchmarks(_):
    inputs.write_dataset("oulu_npu", "data/OULU-NPU")
    inputs.prepare_datasets("casia_fasd", "msu_mfsd", "replay_attack")


def set_up_experiments(exported):
    inputs.prepare_datasets("office", "kiosk", "phone", "nuaa", "oulu_npu", "casia_fasd", "replay_attack", "msu_mfsd")
    train("office", recipe="spmt", texture="lbp", out="runs/lbp")
    symlink_tree(exported, "demo")


def set_up_prediction(exported):
    inputs.write_photos()
    symlink_tree(exported, "exports/captures-mobile-001")


def set_up_stereo(_):
    inputs.write_photos()
    inputs.write_stereo_inputs()
    inputs.write_dataset("nuaa", "NUAA")


def set_up_score_file(_):
    Path("test.csv").write_text(dict(parse_blocks(PAGES["score-files.md"]))["csv"])


# Pages that run in one directory, and the function that writes their inputs.
PAGE_GROUPS = {
    "README.md": set_up_readme,
    "own-data.md": set_up_own_data,
    "datasets.md": set_up_benchmarks,
    "evaluation.md experiments.md": set_up_experiments,
    "predict.md deployment.md server.md sessions.md browser.md android.md install.md inputs.md": set_up_prediction,
    "stereo.md ready.md ready-small.md": set_up_stereo,
    "score-files.md": set_up_score_file,
    "buckets.md commands.md": lambda _: inputs.write_dataset("nuaa", "data/nuaa"),
}


@pytest.mark.parametrize("page_group", PAGE_GROUPS, ids=lambda page_group: page_group.partition(".")[0])
def test_page_commands_run_and_print_documented_output(page_group, fast_substitutes, exported, runner):
    PAGE_GROUPS[page_group](exported)
    for name in page_group.split():
        runner.run_page(PAGES[name], exact=name == "score-files.md")  # that page also gives the input


def test_page_groups_cover_all_pages_and_use_all_skip_rules():
    executed_pages = " ".join(PAGE_GROUPS).split()
    assert sorted([*executed_pages, *EXCLUDED_PAGES]) == sorted(PAGES)
    lines = [line for name in executed_pages for step in parse_steps(PAGES[name]) for line in step.code.splitlines()]
    assert [rule for rule in SKIPPED_COMMANDS if not any(re.match(rule, line) for line in lines)] == []


def find_unknown_options(command):
    """Return the command name, or the options in `command`, that padtf does not define."""
    name = command.split()[1]
    if name not in group.commands:
        return [name]
    known = {"--help", *(option for param in group.commands[name].params for option in param.opts)}
    return sorted(set(re.findall(r"(?<![\w=-])--[a-z-]+", command.partition(" #")[0])) - known)


def test_documented_commands_and_options_exist():
    assert (find_unknown_options("padtf teach"), find_unknown_options("padtf export ready --out a --size 1")) == (
        ["teach"],
        ["--size"],
    )
    listed = [f"padtf {row}" for row in re.findall(r"^\| `([a-z]+ [^`]*)` \|", PAGES["commands.md"], re.MULTILINE)]
    assert {command.split()[1] for command in listed} == set(group.commands)
    commands = [*listed, *(command for text in PAGES.values() for command in find_commands(text))]
    assert [(command, find_unknown_options(command)) for command in commands if find_unknown_options(command)] == []


@pytest.mark.parametrize(
    ("current", "stale", "message"),
    [
        ("--test test.csv", "--scores test.csv", "No such option"),
        ("--test test.csv", "--test scores.csv", "scores.csv"),
        ("$ padtf metrics", "$ pad metrics", "no rule runs or skips"),
        ("BPNRR %", "BNRR %", "printed"),
        ("88.89", "88.88", "printed"),
        ("```csv", "```", "no rule says"),
    ],
)
def test_run_page_fails_on_stale_page(runner, current, stale, message):
    set_up_score_file(None)
    with pytest.raises(AssertionError, match=message):
        runner.run_page(PAGES["score-files.md"].replace(current, stale), exact=True)


def test_find_missing_lines_ignores_numbers_but_not_words():
    expected_lines = ["bona_fide  0.99  a.jpg", "3 frames, ... 0 unreadable", "3 pictures"]
    assert find_missing_lines(expected_lines, "bona_fide 0.7 a.jpg\n12 frames, 4 faces, 1 unreadable") == ["3 pictures"]
