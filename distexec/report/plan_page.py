"""The page of `plan --report`: what is predicted, with nothing run."""

from collections.abc import Sequence

from distexec.cost.profile import Profile
from distexec.report import sections
from distexec.report.account import Account, Prediction
from distexec.report.findings import findings_of_plan
from distexec.report.outline import PlanLike
from distexec.report.page import Destination, headline_figures, write_page
from distexec.report.wording import duration


def write_plan_page(path: Destination, plans: Sequence[PlanLike], profile: Profile, title: str = "Plan") -> None:
    """`plans` are those of segments that run one after another. The rounds of a loop share theirs."""
    account = Account()
    predictions = {key: Prediction(plan, profile) for key, plan in {id(plan): plan for plan in plans}.items()}
    for plan in plans:
        account.add_planned(predictions[id(plan)])
    write_page(
        path,
        title,
        f"Planned for {sections.describe_ranks(profile)}. Every time here is simulated: nothing was run.",
        headline_figures({"predicted on the ranks": duration(account.seconds), **sections.totals_of(account)}),
        sections.why_section(account, findings_of_plan(account, profile)),
        sections.timeline_section(account, {"Predicted": account.predicted}, profile),
        sections.lines_section(account, is_measured=False, forced={}),
        sections.ranks_and_traffic(account, profile),
    )
