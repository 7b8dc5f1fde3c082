"""Recording a call that recurs from its recipe, without running its spelling again.

A call's key is its function and the forms of its arguments. The first calls with a key are only counted. Then a recipe
is drafted, and later calls replay it. The key is the guard: a call that differs in anything else finds no recipe.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from distexec.trace import registry
from distexec.trace.cell import Cell, ReshapedCell
from distexec.trace.draft import draft_recipe
from distexec.trace.forms import NUMBERS, Formless, form_of, form_of_array
from distexec.trace.lazy import LazyArray
from distexec.trace.recipe import DECLINED, Recipe, Replayer
from distexec.trace.registry import FIRST_OPERAND, RECIPES
from distexec.trace.rules import Rules
from distexec.trace.values import Value

CALLS_BEFORE_DRAFT = 2
"""A draft costs about as much as this many replays save."""
_MOST_KEYS = 1 << 14
_NEVER = 1 << 30


def replay(t: Replayer, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The call's result, or `DECLINED`."""
    forms: list[Any] = [t.rules, function]
    operands: list[Any] = []
    derived: list[Value | None] = []  # which their cells would not keep alive
    try:
        for x in args:
            kind = type(x)
            if kind is LazyArray:  # as `form_of` would, for the commonest case
                cell = x.cell
                if cell.tracer is not t:
                    return DECLINED
                if (value := cell.value) is None and type(cell) is ReshapedCell and t.rules >= Rules.BOUNDARY:
                    derived.append(value := cell.read())
                if value is None or value.borrowed or value.is_selected:
                    return DECLINED
                operands.append(x)
                forms.append(x.form or form_of_array(x))
            elif kind in NUMBERS and len(forms) - 2 >= (FIRST_OPERAND.get(function) or _first_operand(function)):
                operands.append(x)
                forms.append(kind)
            elif kind is np.ndarray:
                return DECLINED
            else:
                forms.append(form_of(t, x, operands))
        if keywords:
            for name, x in keywords.items():
                forms += (name, form_of(t, x, operands))
    except Formless:
        return DECLINED

    key = tuple(forms)
    if type(recipe := RECIPES.get(key)) is not Recipe:
        recipe = _earn(t, key, function, args, keywords, operands)
    if recipe is not None and recipe.target is not None:
        target = operands[recipe.target]
        if target.cell.overlap_group or (derived and _is_reshaped_among(target.cell.root, operands)):
            return DECLINED
        if (aliases := _aliases(target, operands)) and type(recipe := RECIPES.get(key + aliases)) is not Recipe:
            recipe = _earn(t, key + aliases, function, args, keywords, operands, target.cell)
    if recipe is None:
        return DECLINED
    return recipe.replay(t, operands)


def _first_operand(function: Callable[..., Any]) -> int:
    return 0 if type(function) is np.ufunc or function in FIRST_OPERAND else _NEVER


def _is_reshaped_among(root: Cell, operands: list[Any]) -> bool:
    """A recipe would take that alias for another array."""
    return any(type(x) is LazyArray and x.cell is not root and x.cell.root is root for x in operands)


def _aliases(target: LazyArray, operands: list[Any]) -> tuple[Hashable, ...]:
    """The places of the operands on the target's cell and their offsets from it, if there are several."""
    found = []
    for place, x in enumerate(operands):
        if type(x) is LazyArray and x.cell is target.cell:
            found.append(
                place if x is target else (place, *map(operator.sub, x.selection.starts, target.selection.starts))
            )
    return tuple(found) if len(found) > 1 else ()


def _earn(
    t: Replayer,
    key: Hashable,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    operands: list[Any],
    shared: Cell | None = None,
) -> Recipe | None:
    """Count a call that has no recipe. In place of the count comes its recipe, or `None` if there can be none."""
    if (calls := RECIPES.get(key, 0)) is None or type(calls) is Recipe:
        return calls
    if not calls:
        spelling, _ = registry.find(function)
        if spelling is None or not spelling.is_repeatable or LazyArray not in map(type, operands):
            return None
        if len(RECIPES) >= _MOST_KEYS:
            RECIPES.clear()
    if calls < CALLS_BEFORE_DRAFT:
        RECIPES[key] = calls + 1
        return None
    RECIPES[key] = recipe = draft_recipe(t.rules, function, args, keywords, operands, shared)
    return recipe
