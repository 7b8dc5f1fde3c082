"""The passes in their order, and the modes that select among them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.errors import UsageError
from distexec.graph import Graph, Node, Operand
from distexec.kernels.compiler import compiler
from distexec.rewrite import (
    algebra,
    calls,
    chains,
    factorisations,
    integers,
    nests,
    products,
    reshapes,
    rolls,
    simplify,
    slabs,
    updates,
)
from distexec.rewrite.builder import Builder, Rule, apply_rule

MODES = {
    "none": frozenset[str](),
    "fast_compile": frozenset({"fast_compile"}),
    "fast_run": frozenset({"fast_compile", "fast_run"}),
    "stabilize": frozenset({"fast_compile", "fast_run", "stabilize"}),
}
"""The tags that each selects."""

STAGES = {"merge": 1, "useless": 2, "fold": 2, "canonicalise": 4, "stabilise": 2, "specialise": 1, "fuse": 1}
"""In order, with the most rounds that each may take to reach a fixpoint."""

_REACH_FOR_BLOCKED_LU = 2.5
"""How many times rank 0's BLAS the ranks must have together. LU in panels takes about twice LAPACK's work."""
_LARGEST_MODERATE_PRODUCT = 128 << 20

Run = Callable[[Graph], Graph]


class Pass(NamedTuple):
    name: str
    stage: str
    tag: str
    run: Run
    """Returns its argument if it changes nothing."""
    pays: Callable[[Profile], bool] = lambda profile: True
    """Whether it is of use on these ranks."""
    needs_scipy: bool = False
    shares_memory: bool = False
    """Whether it lets the ranks hold between them what one would hold whole, which is of use even if it is slower."""
    fitted: Callable[[Profile, bool], Run | None] = lambda profile, must_share: None
    """What takes the place of `run` on these ranks, if anything."""


def _has_compiler(profile: Profile) -> bool:
    """BLAS beats a product that NumPy spells out."""
    return compiler().may_be_usable


def _has_compiler_and_no_gpu(profile: Profile) -> bool:
    return _has_compiler(profile) and profile.cpus == len(profile.ranks)


def _splits_factors(profile: Profile) -> bool:
    """A GPU factorises a whole matrix faster than its panels."""
    return 1 < profile.cpus == len(profile.ranks)


def _has_a_grid(profile: Profile) -> bool:
    return profile.cpus >= 4 and profile.cpus == len(profile.ranks)


def _outruns_lapack(profile: Profile) -> bool:
    reach = sum(profile.alone.rates["product"] / rank.rates["product"] for rank in profile.ranks)
    return reach > _REACH_FOR_BLOCKED_LU and profile.cpus == len(profile.ranks)


def each_node(rule: Rule) -> Run:
    return partial(apply_rule, rule=rule)


def _of_moderate_products(name: str, rule: Rule) -> Pass:
    """Its products have fewer loops to cut, so that each rank of a grid would need much of a large one."""

    def if_moderate(g: Builder, node: Node) -> Operand | Sequence[Operand] | None:
        return rule(g, node) if g.types[node.outputs[0]].nbytes <= _LARGEST_MODERATE_PRODUCT else None

    def fitted(profile: Profile, must_share: bool) -> Run | None:
        return each_node(if_moderate) if _has_a_grid(profile) else None

    return Pass(name, "specialise", "fast_run", each_node(rule), fitted=fitted)


def _without_gpus(name: str, fit: Callable[[int, bool], Run], otherwise: Run = lambda graph: graph) -> Pass:
    """It makes what C has and CUDA lacks, which would draw the neighbours off a GPU. `fit` gets the number of ranks."""

    def fitted(profile: Profile, must_share: bool) -> Run | None:
        return fit(profile.cpus, must_share) if profile.cpus == len(profile.ranks) else None

    return Pass(name, "fuse", "fast_run", otherwise, fitted=fitted)


def _blocking_beside_convoys(profile: Profile, must_share: bool) -> Run | None:
    is_local = len(profile.ranks) == 1 and not must_share and _has_compiler(profile)
    return partial(chains.block_for_cache, has_convoys=True) if is_local else None


PASSES = [
    Pass("merge", "merge", "fast_compile", simplify.merge),
    Pass("drop_copies", "useless", "fast_compile", each_node(simplify.drop_copies)),
    Pass("identities", "useless", "fast_run", each_node(simplify.identities)),
    Pass("bypass_updates", "useless", "fast_run", each_node(simplify.bypass_updates)),
    Pass("fold_constants", "fold", "fast_run", each_node(simplify.fold_constants)),
    Pass("hoist_broadcasts", "canonicalise", "fast_run", each_node(simplify.hoist_broadcasts)),
    Pass("exact_division", "canonicalise", "fast_run", each_node(algebra.exact_division)),
    Pass("chain_order", "canonicalise", "fast_run", each_node(products.chain_order)),
    Pass("log1p", "stabilise", "stabilize", each_node(algebra.log1p)),
    Pass("expm1", "stabilise", "stabilize", each_node(algebra.expm1)),
    Pass("softplus", "stabilise", "stabilize", each_node(algebra.softplus)),
    Pass("log_sum_exp", "stabilise", "stabilize", each_node(algebra.log_sum_exp)),
    Pass("constant_powers", "specialise", "fast_run", each_node(algebra.constant_powers)),
    Pass("invert_by_columns", "specialise", "fast_run", each_node(factorisations.invert_by_columns), _splits_factors),
    Pass("blocked_lu", "specialise", "fast_run", factorisations.blocked_lu, _outruns_lapack, shares_memory=True),
    Pass("blocked_cholesky", "specialise", "fast_run", each_node(factorisations.blocked_cholesky), _splits_factors),
    Pass("share_factors", "specialise", "fast_run", factorisations.share_factors, needs_scipy=True),
    Pass("join_products", "specialise", "fast_run", products.join_products),
    _of_moderate_products("symmetric_products", products.symmetric_products),
    Pass("integer_products", "specialise", "fast_run", each_node(integers.integer_products)),
    Pass("thin_products", "specialise", "fast_run", each_node(products.thin_products), _has_compiler),
    Pass("small_products", "specialise", "fast_run", each_node(products.small_products), _has_compiler_and_no_gpu),
    _of_moderate_products("fold_into_blas", products.fold_into_blas)._replace(needs_scipy=True),
    Pass("cuttable_reshapes", "specialise", "fast_run", each_node(reshapes.cuttable_reshapes), _has_a_grid),
    _without_gpus("complex_parts", lambda *_: each_node(calls.complex_parts)),
    _without_gpus("gathers", lambda ranks, _: partial(calls.gathers, ranks=ranks)),
    _without_gpus("fetch_slabs", lambda *_: slabs.fetch_slabs),
    _without_gpus("copy_for_reshapes", lambda *_: each_node(reshapes.copy_for_reshapes)),
    _without_gpus("form_nests", lambda *_: partial(nests.form_nests, with_complex=True), nests.form_nests),
    Pass("read_through_concatenations", "fuse", "fast_run", each_node(nests.read_through_concatenations)),
    _without_gpus("share_rolls", lambda *_: rolls.share_rolls),
    Pass("form_kernels", "fuse", "fast_run", chains.form_kernels),
    _without_gpus("scatters", lambda ranks, tight: partial(calls.scatters, ranks=ranks, is_memory_short=tight)),
    _without_gpus("own_loops", lambda *_: each_node(calls.own_loops)),
    _without_gpus("join_copies", lambda *_: each_node(updates.join_copies)),
    Pass("write_into_place", "fuse", "fast_run", updates.write_into_place),
    Pass("block_for_cache", "fuse", "fast_run", chains.block_for_cache, fitted=_blocking_beside_convoys),
    Pass("overwrite_operands", "fuse", "fast_run", updates.overwrite_operands),
]


def select(mode: str) -> tuple[Pass, ...]:
    """The passes of a mode, which may be followed by passes or stages to add or drop: `fast_run,+log1p,-fuse`."""
    base, *changes = (word.strip() for word in mode.split(","))
    if base not in MODES:
        raise UsageError(f"there is no mode {base!r}; choose from {', '.join(MODES)}")
    chosen = {p.name for p in PASSES if p.tag in MODES[base]}
    for change in changes:
        named = {p.name for p in PASSES if change[1:] in (p.name, p.stage)}
        if change[:1] not in ("+", "-") or not named:
            raise UsageError(f"{change!r} is not + or - before a stage or a pass: {', '.join(names())}")
        chosen = chosen | named if change[0] == "+" else chosen - named
    return tuple(p for p in PASSES if p.name in chosen)


USUAL = select("fast_run")


def usable(passes: Sequence[Pass], profile: Profile, must_share: bool = False) -> list[Pass]:
    """The ranks `must_share` their arrays if they were told to spread the work, or if memory is short."""
    chosen = [p for p in passes if p.pays(profile) or (p.shares_memory and must_share and _splits_factors(profile))]
    return [p._replace(run=p.fitted(profile, must_share) or p.run) for p in chosen]


def names() -> list[str]:
    return list(dict.fromkeys([*STAGES, *(p.name for p in PASSES)]))


def rewrites(graph: Graph, passes: Sequence[Pass]) -> Iterator[tuple[Pass, Graph]]:
    """Each pass that changes the graph, with its result."""
    for stage, rounds in STAGES.items():
        for _ in range(rounds):
            before = graph
            for p in passes:
                if p.stage == stage and (new := p.run(graph)) is not graph:
                    graph = new
                    yield p, graph
            if graph is before:
                break


def optimise(graph: Graph, passes: Sequence[Pass]) -> Graph:
    return [graph, *(result for _, result in rewrites(graph, passes))][-1]


def up_to(passes: Sequence[Pass], last: str) -> list[Pass]:
    """Those that run no later than this pass or stage."""
    if last not in ("trace", *names()):
        raise UsageError(f"there is no pass or stage {last!r}; choose from trace, {', '.join(names())}")
    ordered = sorted(PASSES, key=lambda p: list(STAGES).index(p.stage))
    end = max((n + 1 for n, p in enumerate(ordered) if last in (p.name, p.stage)), default=0)
    chosen = {p.name: p for p in passes}
    return [chosen[p.name] for p in ordered[:end] if p.name in chosen]
