"""The page of `plan --report`: what is predicted, with nothing run."""

import functools
from collections.abc import Iterable

from distexec.cost.profile import Profile
from distexec.report import sections
from distexec.report.account import Account, Prediction
from distexec.report.findings import findings
from distexec.report.outline import Plan
from distexec.report.page import Destination, headline_figures, write_page
from distexec.report.wording import duration


def write_plan_page(path: Destination, plans: Iterable[Plan], profile: Profile, title: str = "Plan") -> None:
    """`plans` are those of segments that run one after another."""
    account, predict = Account(), functools.cache(lambda plan: Prediction(plan, profile))
    for plan in plans:
        account.add_planned(predict(plan))
    write_page(
        path,
        title,
        f"Planned for {sections.describe_ranks(profile)}. Every time here is simulated: nothing was run.",
        headline_figures({"predicted on the ranks": duration(account.seconds), **sections.totals_of(account)}),
        sections.why_section(account, findings(account, profile)),
        sections.timeline_section(account, {"Predicted": account.predicted}, profile),
        sections.lines_section(account, is_measured=False, forced={}),
        sections.ranks_and_traffic(account, profile),
    )
