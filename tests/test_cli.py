"""Option parsing that all commands have in common."""

import click
import pytest

from padtf.cli import cli as group

SINGLE_VALUE_OPTIONS = [
    (name, option.opts[0])
    for name, command in group.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
]


@pytest.mark.parametrize(("command", "option"), SINGLE_VALUE_OPTIONS)
def test_command_rejects_repeated_single_value_option(cli, command, option):
    result = cli(command, option, "1", f"{option}=0", status=2)
    assert result.err == f"error: {option} was given 2 times, and takes one value\n"


def test_command_accepts_repeated_multi_value_option(cli):
    assert "--seed must be" in cli.fails("train", "--dataset", "a", "--dataset", "b", "--seed", -1)


@pytest.mark.parametrize(
    ("command", "expected_name"), [("prepare", "oulu_npu"), ("train", "densenet121"), ("preview", "deeppixbis")]
)
def test_help_lists_registry_entries(cli, command, expected_name):
    assert expected_name in cli(command, "--help").out
