"""What `run` shows of its work: progress, the costs of its lines, `--report` and `--trace`."""

import argparse
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from distexec.api import session
from distexec.api.jit import Jitted
from distexec.cli.destinations import check_destinations
from distexec.cli.outputs import Outputs
from distexec.engine.engine import Engine
from distexec.engine.timesheet import Timesheet
from distexec.planning.tiers import Tier
from distexec.report.advice import MeasuredCall
from distexec.report.costs import Way
from distexec.report.notices import say_once
from distexec.report.progress import progress
from distexec.report.sampler import sampling

if TYPE_CHECKING:
    from distexec.engine.planned import SegmentRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="save a page on where the last call's time went")
    parser.add_argument("--trace", metavar="FILE.json", help="save the last call's timeline, for Perfetto")


@contextmanager
def applied(
    options: argparse.Namespace, title: str, sources: Mapping[str, str], outputs: Outputs, shows_progress: bool = True
) -> Iterator["Watcher"]:
    """`sources` are files that must not be replaced."""
    check_destinations({"--report": options.report, "--trace": options.trace}, {**_other_files(options), **sources})
    engine = session.current().engine
    showing = _showing_progress(engine) if shows_progress else nullcontext()
    if not options.report and not options.trace:
        with showing:
            yield Watcher(engine)
        return
    reporter = _Reporter(engine, options)
    try:
        with showing, _observing(engine, reporter.observe):
            yield reporter
    except (Exception, SystemExit):
        reporter.write(title, outputs)
        raise
    reporter.write(title, outputs)


def _other_files(options: argparse.Namespace) -> dict[str, str | None]:
    flags = "output", "stats", "profile", "plan", "save_plan"
    return {f"the file of --{flag.replace('_', '-')}": getattr(options, flag, None) for flag in flags}


@contextmanager
def _observing(engine: Engine, observer: Callable[["SegmentRun"], None]) -> Iterator[None]:
    engine.plan_runner.observers.append(observer)
    try:
        yield
    finally:
        engine.plan_runner.observers.remove(observer)


@contextmanager
def _showing_progress(engine: Engine) -> Iterator[None]:
    with progress("running segments") as engine.after_segment:
        try:
            yield
        finally:
            engine.after_segment = None


class Watcher:
    latest: MeasuredCall

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def watching(self, step: Jitted[..., Any]) -> Iterator[None]:
        """For each call of it."""
        self.engine.timesheet = sheet = Timesheet()
        try:
            with sampling(session.current().tracer) as sampler:
                yield
        finally:
            self.engine.timesheet, costs, stats = None, sheet.costs(), step.stats
            sampler.share_out(costs, Way.PYTHON, stats["where"]["python"])
            sampler.share_out(costs, Way.TRACING, stats["where"]["tracing"])
            cores = max(self.engine.cluster.cores_reached, self.engine.cluster.local.threads_alone)
            self.latest = MeasuredCall(
                sum(stats["where"].values()), step._latest, costs, cores, len(stats["seconds"]) < 2
            )


class _Reporter(Watcher):
    def __init__(self, engine: Engine, options: argparse.Namespace) -> None:
        from distexec.report.recording import Recording

        engine.planner.profile  # noqa: B018  (a timing sweep within the first call would pass for the model's own Python)
        engine.lowest_tier = Tier.SEARCHED  # the report holds each segment against its plan
        super().__init__(engine)
        self.options, self.recording = options, Recording(engine.cluster)
        self.failure, self.is_in_call = "", False

    @contextmanager
    def watching(self, step: Jitted[..., Any]) -> Iterator[None]:
        self.recording.begin_call()
        self.is_in_call = True
        try:
            with super().watching(step):
                yield
        except BaseException as error:
            self.failure = "".join(traceback.format_exception_only(error)).strip()
            raise
        finally:
            self.recording.end_call()
            self.is_in_call = False

    def observe(self, run: "SegmentRun") -> None:
        if self.is_in_call:
            outcomes = dict(zip(run.plan.ranks, run.outcomes))
            self.recording.add_segment(
                run.plan, self.engine.planner.profile, outcomes, run.asked, run.started, run.ended
            )

    def write(self, title: str, outputs: Outputs) -> None:
        from distexec.report.run_page import write_run_page
        from distexec.report.trace_file import write_trace

        if not self.recording.calls:
            return
        options, profile = self.options, self.engine.planner.profile
        if options.report:
            with outputs.writing(options.report):
                write_run_page(options.report, title, self.recording, profile, self.latest, self.failure)
        if options.trace:
            with outputs.writing(options.trace):
                write_trace(options.trace, self.recording, profile)
                if (account := self.recording.account()).segments_shown < account.segments:
                    shown = f"{account.segments_shown:,} of {account.segments:,}"
                    say_once(f"{options.trace} holds the first {shown} segments")
