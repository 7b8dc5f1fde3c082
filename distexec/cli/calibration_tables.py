"""What `calibrate` shows: tables of the ranks and links, and a page of the curves behind them."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

from distexec.calibration.links import LinkKind
from distexec.calibration.sweep import Calibration
from distexec.cost.fitting import Fit, Timings, fit_rates, fits_of, grouped, typical_error
from distexec.cost.profile import Profile, Rank, Route
from distexec.report.wording import size

_MOST_LISTED = 3


def print_tables(calibration: Calibration, profile: Profile) -> None:
    """`profile` is the calibration's, with the GPUs and whatever models have added."""
    out = _console()
    out.width = max(out.width, 120)  # wrapped figures are harder to read than long lines
    out.print(_ranks_table(calibration, profile))
    if calibration.links or profile.cpus < len(profile.ranks):
        out.print()
        out.print(_links_table(calibration, profile))
    for note in _notes(calibration):
        out.print(note)
    if count := len({label for _, label in profile.factors}) + len(profile.learnt):
        out.print(f"timed {count} of the models' own operations and tasks")


def _table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _ranks_table(calibration: Calibration, profile: Profile) -> Table:
    table = _table("ranks", "hosts", "GFLOP/s f64", "GFLOP/s f32", "exp, log", "streaming", "memory", "fit's error")

    def add(name: str, ranks: Sequence[Rank], timings: Timings | None) -> None:
        rates = ranks[0].rates
        table.add_row(
            name,
            _listed(dict.fromkeys(rank.host for rank in ranks)),
            f"{2e-9 / (8 * rates['product']):,.1f}",  # a rate is for a byte of a multiplication and its addition
            f"{2e-9 / (4 * rates.get('product float32', rates['product'])):,.1f}",
            f"{8e9 * rates['function']:.2g} ns",
            f"{size(1 / rates['memory'])}/s",
            size(ranks[0].memory),
            f"{typical_error(_fits(timings)):.0%}" if timings else "",
        )

    for speed in calibration.speeds:
        for ranks in grouped(speed.ranks, calibration.surroundings.__getitem__):
            add(_spans(ranks), [profile.ranks[rank] for rank in ranks], speed.timings)
    if profile.cpus > 1:
        add("0 alone", [profile.alone], calibration.alone)
    for n, rank in enumerate(profile.ranks):
        if rank.gpu:
            add(f"{n} ({rank.gpu.name})", [rank], None)
    return table


def _links_table(calibration: Calibration, profile: Profile) -> Table:
    table = _table("link", "latency", "bandwidth", "shared", "timed to", "fit's error")

    def add(name: str, route: Route, *more: str) -> None:
        table.add_row(name, f"{1e6 * route.latency:,.0f} us", f"{size(1 / route.per_byte)}/s", *more)

    stored = {route.between: route for route in profile.routes}
    for link in calibration.links:
        details = f"{link.route.sharing:.0%}", size(max(link.timings)), f"{typical_error([_link_fit(link)]):.0%}"
        add(_link_name(link), stored[link.route.between], *details)
    for n, rank in enumerate(profile.ranks):
        if rank.gpu:
            add(f"rank {rank.gpu.driver} to {n}", rank.gpu.upload)
            add(f"rank {n} to {rank.gpu.driver}", rank.gpu.download)
    return table


def _notes(calibration: Calibration) -> list[str]:
    notes, surroundings = [], calibration.surroundings
    for ranks in grouped(range(len(surroundings)), lambda n: (surroundings[n].crowding, surroundings[n].disturbance)):
        _, crowding, disturbance = surroundings[ranks[0]]
        name = f"rank{'s' * (len(ranks) > 1)} {_spans(ranks)}"
        if crowding > 1:
            notes.append(f"{name}: {crowding:.2g} times slower, since the ranks outnumber their cores")
        if disturbance > 1:
            notes.append(f"{name}: {disturbance:.2g} times slower, since other processes were using the same cores")
    return notes


def write_page(path: str, calibration: Calibration) -> None:
    from distexec.report.curves import Chart, Curve, write_curves_page

    def chart(title: str, x_label: str, fits: Iterable[Fit]) -> Chart:
        curves = [Curve(name, list(zip(x, timed)), list(zip(x, fitted))) for name, x, timed, fitted in fits]
        return Chart(title, x_label, "seconds", curves)

    charts = [chart("Links", "bytes", map(_link_fit, calibration.links))] if calibration.links else []
    named = [(f"Ranks {_spans(speed.ranks)}", speed.timings) for speed in calibration.speeds]
    for name, timings in named + [("Rank 0 alone", calibration.alone)] * (calibration.profile.cpus > 1):
        for fits in grouped(_fits(timings), lambda fit: fit.name.split()[-1]):
            charts.append(chart(f"{name}, {fits[0].name.split()[-1]}", "units of work", fits))
    notes = ["Work is timed on the rank's own clock, as if it had its core to itself.", *_notes(calibration)]
    write_curves_page(path, "Calibration", charts, notes)


def _fits(timings: Timings) -> list[Fit]:
    return fits_of(timings, fit_rates(timings))


def _link_fit(link: LinkKind) -> Fit:
    fitted = [link.route.latency + nbytes * link.route.per_byte for nbytes in link.timings]
    return Fit(_link_name(link), list(link.timings), list(link.timings.values()), fitted)


def _link_name(link: LinkKind) -> str:
    source, target = link.route.between
    if link.inside:
        return f"within {_listed(link.inside)}"
    return f"between hosts {source}" if source == target else f"{source} to {target}"


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed) if len(listed) <= _MOST_LISTED else f"{listed[0]} and {len(listed) - 1} more"


def _spans(numbers: Sequence[int]) -> str:
    """As in 0-3, 8."""
    runs = grouped(enumerate(numbers), lambda item: item[1] - item[0])
    return _listed(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)


def _console() -> Console:
    """Users' names and paths are text, never markup. No styles, since Open MPI passes off a file as a terminal."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, color_system=None)
