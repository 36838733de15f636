"""The global options, and how the entry point reports errors."""

import sys
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from gengap import pipeline
from gengap.cli import main, output
from tests.helpers.factories import ROOT


@pytest.fixture
def run_main(monkeypatch, capsys):
    for tuning in ("_keep_freed_memory", "gc.set_threshold", "gc.freeze"):
        monkeypatch.setattr(f"gengap.cli.main.{tuning}", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gengap", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        return exit_info.value.code, *capsys.readouterr()

    yield run
    output.show_tracebacks.set(False)


def test_version_is_that_of_the_project(run_main):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_main("--version") == (0, f"gengap {version}\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], "Did you mean 'demo'"),
        (["run", "demo", "--device", "gpu"], "Unknown device"),
        (["list"], "no database"),
        (["new", "x.toml", "--from", "[lab]"], "Unknown built-in study '[lab]'"),
        (["audit", ".", "--role", "source"], "COLUMN=ROLE"),
    ],
)
def test_user_error_prints_one_line_and_exits_with_1(run_main, arguments, message):
    exit_code, stdout, stderr = run_main(*arguments)
    assert (exit_code, stdout) == (1, "")
    assert message in stderr and len(stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["remove", "a"], 1), (["compare", "a", "b"], 2)]
)
def test_debug_adds_tracebacks_and_keeps_the_exit_code(run_main, monkeypatch, arguments, expected):
    def fail(*_, **__):
        error = pipeline.GengapError("The job failed.")
        error.add_note("the worker's frames")
        raise error

    monkeypatch.setattr(pipeline, arguments[0], fail)
    assert run_main(*arguments) == (expected, "", "Error: The job failed.\n")
    exit_code, _, stderr = run_main("--debug", *arguments)
    assert exit_code == expected and "Traceback" in stderr and "the worker's frames" in stderr


def test_only_commands_that_read_data_sets_take_the_data_option():
    commands = typer.main.get_command(main.app).commands
    names = {
        name
        for name, command in commands.items()
        if any("--data" in parameter.opts for parameter in command.params)
    }
    assert {"run", "audit", "evaluate", "dump", "demo"} <= names
    assert not names & {"list", "remove", "share", "cache", "import", "compare"}
    assert not names & {"score", "calibrate", "explain", "fool"}


@pytest.mark.parametrize("name", ["audit", "cache"])
def test_command_without_a_database_has_no_db_option(name):
    parameters = typer.main.get_command(main.app).commands[name].params
    assert not any("--db" in parameter.opts for parameter in parameters)


@pytest.mark.parametrize("arguments", [["run"], ["audit"], ["evaluate", "--study", "s"]])
def test_role_option_reaches_the_api(monkeypatch, arguments):
    def report_roles(*_, roles, **__):
        raise pipeline.GengapError(roles)

    monkeypatch.setattr(pipeline, arguments[0], report_roles)
    result = CliRunner().invoke(main.app, [*arguments, "m.csv", "--role", "a=b=source"])
    assert result.exception.args == ({"a=b": "source"},)
