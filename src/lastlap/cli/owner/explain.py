"""`lastlap explain`: an owner's view of one job, or with the admin key the administrator's."""

import os
from pathlib import Path

import click
from msgspec.structs import asdict

from lastlap.cli.common.client import load_own_config
from lastlap.cli.common.formatting import core_hours, instant, percent, span
from lastlap.cli.common.options import JOB_ID, config_option, json_option
from lastlap.cli.common.output import print_fields, print_json, print_wrapped
from lastlap.cli.owner.status import fields_of
from lastlap.cli.owner.wording import outcome_of, plan_for, time_of_day
from lastlap.core.errors import LastlapError
from lastlap.core.wire.owner import AskOwnExplanation, BudgetLeft, OwnExplanation
from lastlap.core.wire.owner_client import ask_daemon, socket_path

_SOURCES = {
    "progress": "the progress that it shows",
    "pace": "earlier runs of the same program",
    "history": "the lengths of earlier jobs like it",
    "last phase": "signs that it is in its last phase",
    "equation": "the kind of work that it does",
}
_RESTING = {
    "idle": "It is using no CPU, and reading and writing nothing. It may have hung.",
    "stalled": "It is busy, but has stopped making progress. It may have hung.",
}


@click.command(epilog="Example: lastlap explain 5200_2")
@click.argument("job", type=JOB_ID)
@config_option
@json_option
def explain(job: str, config_path: Path, as_json: bool) -> None:
    """Show the evidence and the decisions for JOB, running or ended.

    With the admin key it shows any job, in full. Without, it shows a job of your own.
    """
    if socket_path() is None or _has_admin_key(config_path):
        from lastlap.cli.operate.explain import explain_in_full

        explain_in_full(job, config_path, as_json)
        return
    answer = ask_daemon(AskOwnExplanation(job), OwnExplanation)
    if as_json:
        details = asdict(answer)
        details["stated_progress"] = details.pop("progress")
        print_json(fields_of(details.pop("job"), answer.job.as_of) | details)
        return
    print_fields({name: text for name, text in _summary(answer).items() if text})
    click.echo()
    for decision in answer.decisions:
        print_wrapped(f"{instant(decision.time)}  {outcome_of(decision)}. {decision.reason}")
    if not answer.decisions:
        click.echo("lastlap has made no decision on it.")


def _has_admin_key(config_path: Path) -> bool:
    try:
        return os.access(load_own_config(config_path).keys / "admin.secret", os.R_OK)
    except LastlapError:
        return False


def _left(budget: BudgetLeft) -> str:
    left = f"{core_hours(budget.left_core_s)} of {core_hours(budget.budget_core_s)} core-hours"
    if budget.left_gpu_s is not None and budget.budget_gpu_s is not None:
        left += f" and {core_hours(budget.left_gpu_s)} of {core_hours(budget.budget_gpu_s)}"
        left += " GPU-hours"
    return f"{left} of extra time are left to {'you' if budget.payer == 'user' else 'its array'}"


def _summary(answer: OwnExplanation) -> dict[str, str | None]:
    job, plan = answer.job, plan_for(answer.job)
    ran = f"{span(job.elapsed_s)} of {span(job.limit_s)}" if job.limit_s else span(job.elapsed_s)
    if job.requested_s and job.requested_s != job.limit_s:
        ran += f"; you submitted it with {span(job.requested_s)}"
    budgets = map(_left, answer.budgets)
    forecast, problem = _forecast(answer), job.gpus.problem if job.gpus else None
    why = "" if job.observed or job.open_request_s else answer.next_reason or ""
    return {
        "Job": f"{job.id} ({job.name}), {job.state}" if job.name else f"{job.id}, {job.state}",
        "Program": job.app,
        "Time": ran,
        "Progress": answer.progress,
        "Forecast": forecast,
        "Based on": forecast and "; ".join(_SOURCES.get(name, name) for name in answer.sources),
        "GPUs": job.gpus.summary if job.gpus else None,
        "Warning": (problem and f"I{problem[1:]}.") or job.warning or _RESTING.get(job.activity),
        "lastlap will": plan and f"{plan}. {why}",
        "Budget": "; ".join(budgets) + f", over any {span(answer.budget_window_s)}"
        if answer.budgets
        else None,
    }


def _forecast(answer: OwnExplanation) -> str | None:
    job = answer.job
    if answer.lacked_s is not None:
        return f"When it was last seen, it needed about {span(answer.lacked_s)} more."
    if job.remaining_s is None:
        return job.doubt and f"None yet: {job.doubt}."
    likely = f"{span(job.remaining_low_s)} to {span(job.remaining_high_s)}"
    if job.state == "running":
        ends = time_of_day(job.remaining_s)
        needs = f"{span(job.remaining_s)} more (likely {likely}), to end at {ends}"
    else:
        needs = f"{span(job.remaining_s)} once it starts (likely {likely})"
    chance = f" Its chance of finishing within its limit is {percent(job.p_finish)}."
    return f"It needs about {needs}." + (chance if job.limit_s else "")
