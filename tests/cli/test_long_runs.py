import pytest
from typer.testing import CliRunner

from tests.support.coding_run import CodingRun
from tests.support.product import AppHarness
from turnlog.cli.main import app


def test_show_and_tail_give_line_for_each_step(
    server: AppHarness, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TURNLOG_URL", server.url)
    monkeypatch.setenv("TURNLOG_KEY", server.owner.key)
    run = CodingRun()
    run.read_files(10)
    model_span, _ = run.add_round("Testing.", "pytest", "1 failed", exit_code=1)
    run.finish()
    server.owner.send_spans(run.spans)

    def get_output(*arguments: str) -> str:
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    for command in ("show", "tail"):
        assert get_output(command, "conv", "0").count("reports a failure  pytest → exit 1") == 1
    assert "line 79 of part_0.py" not in get_output("show", "conv")
    assert "line 79 of part_0.py" in get_output("show", "conv", "--full")
    step = get_output("show", "conv", "--step", model_span.span_id.hex())
    assert ("line 79 of part_18.py" in step, "part_0.py" in step) == (True, False)
