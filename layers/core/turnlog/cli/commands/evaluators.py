"""`turnlog evaluators`."""

__lazy_modules__ = ["turnlog.cli.client", "turnlog.cli.output.tables"]

from typing import Any

from turnlog.cli.client import Client, build_agent_path
from turnlog.cli.commands.search import Agent
from turnlog.cli.options import Json
from turnlog.cli.output.tables import print_json, print_table

_HEADINGS = ("name", "type", "scope", ">scored", ">mean", ">pending", ">auroc", ">labels", "error")


def evaluators(agent: Agent, as_json: Json = False) -> None:
    """List an agent's evaluators, with their coverage and agreement with labels."""

    response = Client().get(f"{build_agent_path(agent)}/evaluators")
    if as_json:
        print_json(response)
    elif response["evaluators"]:
        print_table(_HEADINGS, map(_build_row, response["evaluators"]))
    else:
        print("No evaluators.")


def _build_row(evaluator: Any) -> list[object]:
    coverage, agreement = evaluator["coverage"], evaluator["agreement"]
    return [
        evaluator["name"],
        evaluator["type"],
        evaluator["scope"],
        f"{coverage['scored']:,}/{coverage['total']:,}",
        None if coverage["mean"] is None else f"{coverage['mean']:.2f}",
        f"{evaluator['pending']:,}",
        agreement and f"{agreement['auroc']:.2f}",
        agreement and f"{agreement['label_count']:,}",
        evaluator["error"],
    ]
