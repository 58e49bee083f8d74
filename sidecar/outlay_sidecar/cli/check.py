"""`outlay check`: tells whether a policy is valid and can be enforced."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from outlay.errors import BudgetUnenforceable, ConfigError
from outlay_sidecar.cli.options import JsonFlag
from outlay_sidecar.cli.output import print_json, print_line, print_table, say
from outlay_sidecar.reports import formatting
from outlay_sidecar.schema.wording import limit_name

if TYPE_CHECKING:
    from outlay_sidecar.policy import Budget, Policy


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The policy file.")],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="NAME", help="A model to check limits for. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a policy, and that it can be enforced."""
    from outlay_sidecar.policy import load_policy

    models = models or []
    try:
        policy = load_policy(file)
    except ConfigError as error:
        if as_json:
            print_json({"ok": False, "problems": [{"code": error.code, "message": str(error)}]})
        raise
    # Models with a `like` are always checked, since a misspelt one leaves them without a price.
    aliases = [name for name, spec in policy.models.items() if spec.like and name not in models]
    problems = list(_unenforceable(policy, models + aliases))
    if as_json:
        budgets = [{"name": b.name, "scope": b.scope, "limits": b.limits} for b in policy.budgets]
        print_json({"ok": not problems, "problems": problems, "budgets": budgets})
    elif not problems:
        _print_policy(file, policy, models)
    for each in problems:
        heading = f"{each['code']}: {limit_name(each['limit'])} of budget {each['budget']!r}"
        say(heading, *each["message"].splitlines())
    if problems:
        raise typer.Exit(1)


def _unenforceable(policy: "Policy", models: list[str]) -> Iterator[dict[str, str]]:
    """Find the limits that cannot be enforced for these models. Shadow budgets enforce none."""
    from outlay_sidecar.pricing import Catalog

    catalog = Catalog(policy.models)
    for model in models:
        for limit, message in catalog.unenforceable_for(model).items():
            for budget in policy.budgets:
                if limit in budget.limits and not budget.shadow and _may_cover(budget, model):
                    where = {"model": model, "budget": budget.name, "limit": limit}
                    yield {"code": BudgetUnenforceable.code, "message": message} | where


def _may_cover(budget: "Budget", model: str) -> bool:
    return any(fnmatchcase(model, glob) for glob in budget.match.get("model", ("*",)))


def _print_policy(file: Path, policy: "Policy", models: list[str]) -> None:
    enforceable = f", and its limits can be enforced for {', '.join(models)}" if models else ""
    print_line(f"{file} is valid{enforceable}.")
    if not policy.budgets:
        print_line("It sets no budget, so by itself it only records.")
        return
    print_line()
    headings = ("budget", "scope", "mode", "match", "by", "window", "limits")
    print_table(headings, map(_budget_row, policy.budgets))


def _budget_row(budget: "Budget") -> list[str]:
    return [
        budget.name,
        budget.scope,
        "shadow" if budget.shadow else "enforce",
        formatting.attributes({name: "|".join(globs) for name, globs in budget.match.items()}),
        ", ".join(budget.by),
        f"{budget.window} ({budget.timezone})" if budget.window else "",
        formatting.limits(budget.limits),
    ]
