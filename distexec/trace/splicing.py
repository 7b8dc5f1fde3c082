"""Splicing calls to hooks into bytecode, around each instruction by which a value can enter or leave the code.

An instruction such as `left + right` becomes, in effect:

    if hook:
        (left, right), finish = hook((left, right))
        result = finish([left + right])
    else:
        result = left + right

The instruction itself still runs in the user's frame, so tracebacks, warnings and whatever looks at its caller's
variables see no difference. `finish` gets the result in a list, so that it can count the references to it.
"""

import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, Protocol

from bytecode import BinaryOp, Bytecode, Instr, Label
from bytecode.instr import CellVar, InstrLocation, TryBegin

_NEWEST_PYTHON = (3, 14)
"""The last whose instructions are known here."""

_IS_311 = sys.version_info < (3, 12)
_NULL_FOLLOWS_CALLEE = sys.version_info >= (3, 13)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COMPREHENSIONS = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"})
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_MAKE_DECORATED = frozenset({"MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE", *_CALLS})
_CONSTANTS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_LEAVING = frozenset({"RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE"})
_HOOKS_STACK = 6


class Operator(NamedTuple):
    operands: int
    receivers: tuple[int, ...]
    """The operands whose own code it may run."""
    stores: bool = False
    methods: tuple[str, ...] = ()
    """For a product: the one that it calls of each operand."""


_BINARY, _SUBSCRIPT = Operator(2, (0, 1)), Operator(2, (0,))
_PRODUCTS = {BinaryOp.MULTIPLY: ("__mul__", "__rmul__"), BinaryOp.MATRIX_MULTIPLY: ("__matmul__", "__rmatmul__")}
_OPERATORS = {
    "BINARY_OP": _BINARY,
    "COMPARE_OP": _BINARY,
    "CONTAINS_OP": Operator(2, (1,)),
    "BINARY_SUBSCR": _SUBSCRIPT,
    "BINARY_SLICE": Operator(3, (0,)),
    "STORE_SUBSCR": Operator(3, (1,), stores=True),
    "STORE_SLICE": Operator(4, (1,), stores=True),
    "STORE_ATTR": Operator(2, (1,), stores=True),
    "DELETE_SUBSCR": Operator(2, (0,), stores=True),
}


class Hooks(Protocol):
    """Makes the hook for each place. One that is false is skipped. Operands are returned in reverse, to be pushed."""

    def call(self, keywords: tuple[str, ...] | None) -> Any:
        """`(callee, *arguments) -> (operands, finish)`. Without `keywords`, the arguments are `args[, kwargs]`."""

    def operator(self, operator: Operator) -> Any:
        """`operands -> (*operands, finish)`, with no `finish` if it stores."""

    def entry(self) -> Any:
        """`parameters -> (*parameters, token)`. The frame holds the token until it ends, in whatever way."""

    def exit(self) -> Any:
        """`value -> value`, for what is returned, yielded, or yielded from."""

    def loop(self) -> Any:
        """`iterator -> iterator`, for a `for` statement that has no `break`, `return` or `yield`."""


def spliced(code: CodeType, hooks: Hooks) -> CodeType:
    """Functions that it defines are left as they are, since they may never run, or be meant for a compiler."""
    if sys.version_info[:2] > _NEWEST_PYTHON:
        raise NotImplementedError("this Python is newer than distexec")
    program = Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
    program[:] = _Splicer(code, list(program), hooks).instructions()
    return program.to_code(stacksize=code.co_stacksize + _HOOKS_STACK, compute_exception_stack_depths=False)


def _encodable(location: InstrLocation | None) -> InstrLocation | None:
    """`bytecode` may write a column from 128 to 255 as one byte, which Python takes for the start of another entry.

    Later lines would be misnumbered, and under a profiler Python would write beyond its table of lines.
    """
    if location is None or location.lineno != location.end_lineno or not 128 <= (location.end_col_offset or 0) < 256:
        return location
    return InstrLocation(location.lineno, location.lineno, None, None)


class _Splicer:
    def __init__(self, code: CodeType, items: list[Any], hooks: Hooks) -> None:
        self.code, self.items, self.hooks = code, items, hooks
        self.parameters = () if code.co_flags & _SUSPENDS else code.co_varnames[: code.co_argcount]
        if code.co_name in _COMPREHENSIONS:
            self.parameters = ()
        self.written_calls = _written_calls(items)
        self.output: list[Any] = []
        self.location: Any = None

    def instructions(self) -> list[Any]:
        for index, item in enumerate(self.items):
            if type(item) is Instr:
                self.location = item.location = _encodable(item.location)
                self._splice(item, index)
                continue
            if type(item) is TryBegin and self.parameters:
                item.stack_depth += 1  # for the entry's token
            self.output.append(item)
        return self.output

    def _splice(self, instruction: Instr, index: int) -> None:
        name, argument = instruction.name, instruction.arg
        if name in _CALLS:
            self._call(instruction, index in self.written_calls)
        elif (operator := self._operator_of(instruction)) is not None:
            self._operator(instruction, operator)
        elif _loads_method(instruction):
            self._bound_method(instruction)
        elif name == "RESUME" and not argument and self.parameters:
            self.output.append(instruction)
            self._entry()
        elif name in ("RETURN_VALUE", "RETURN_CONST"):
            self._return(instruction)
        elif name == "GET_YIELD_FROM_ITER" or (name == "YIELD_VALUE" and self._yields_its_own(index)):
            self._pass_through(self.hooks.exit())
            self.output.append(instruction)
        elif name == "GET_ITER" and _starts_a_whole_loop(self.items, index):
            self.output.append(instruction)
            self._pass_through(self.hooks.loop())
        elif name == "LOAD_CONST" and type(argument) is CodeType and argument.co_name in _COMPREHENSIONS:
            self._emit(name, spliced(argument, self.hooks))
        else:
            self.output.append(instruction)

    def _yields_its_own(self, index: int) -> bool:
        """Not in a `yield from` or an `await`, whose yield the interpreter expects right after its `SEND`."""
        previous = next(x for x in reversed(self.items[:index]) if type(x) is Instr)
        return bool(self.code.co_flags & inspect.CO_GENERATOR) and previous.name != "SEND"

    def _follows(self, names: frozenset[str]) -> bool:
        return type(self.output[-1]) is Instr and self.output[-1].name in names

    def _operator_of(self, instruction: Instr) -> Operator | None:
        if instruction.name == "BINARY_OP" and instruction.arg == getattr(BinaryOp, "SUBSCR", None):
            return _SUBSCRIPT
        operator = _OPERATORS.get(instruction.name)
        is_in_place = type(instruction.arg) is BinaryOp and instruction.arg.name.startswith("INPLACE")
        if operator is _BINARY and self._follows(_CONSTANTS) and not is_in_place:
            return None
        methods = _PRODUCTS.get(instruction.arg) if type(instruction.arg) is BinaryOp else None
        return _BINARY._replace(methods=methods) if methods else operator

    # Each kind of place

    def _operator(self, instruction: Instr, operator: Operator) -> None:
        hook, plain = self.hooks.operator(operator), Label()
        self._unless(hook, plain)
        self._emit("BUILD_TUPLE", operator.operands)
        self._apply(hook)
        self._emit("UNPACK_SEQUENCE", operator.operands + (not operator.stores))
        if operator.stores:
            self.output += [plain, instruction]
        else:
            self._finish([instruction], plain)

    def _call(self, call: Instr, is_written: bool) -> None:
        start, keywords = len(self.output), None
        while (name := getattr(self.output[start - 1], "name", None)) in ("PRECALL", "KW_NAMES"):
            start -= 1
        has_no_kwargs = call.name == "CALL_FUNCTION_EX" and (name == "PUSH_NULL" or call.arg == 0)
        start -= call.name == "CALL_KW" or (has_no_kwargs and name == "PUSH_NULL")
        instructions = [*self.output[start:], call]
        count: Any = 1 if has_no_kwargs else 2
        if call.name != "CALL_FUNCTION_EX":
            keywords, count = next((x.arg for x in instructions if type(x.arg) is tuple), ()), call.arg
        is_decorator = not is_written and not count and (name in _MAKE_DECORATED or name is None)
        if not is_written and not is_decorator:
            self.output.append(call)
            return
        del self.output[start:]
        hook, plain = self.hooks.call(keywords), Label()
        self._unless(hook, plain)
        if is_decorator:
            self._emit("BUILD_TUPLE", 2)
            self._apply(hook)
            self._emit("UNPACK_SEQUENCE", 2)
            self._emit("UNPACK_SEQUENCE", 2)
        else:
            self._exchange_arguments(hook, count)
        self._finish(instructions, plain)

    def _exchange_arguments(self, hook: Any, count: int) -> None:
        """The callee's NULL cannot go into a tuple, so the call to the hook uses it up, and another is pushed."""
        self._swap_callee_and_null(count)
        self._emit("BUILD_TUPLE", count + 1)
        self._emit("LOAD_CONST", hook)
        self._swap(*(3, 2) if _NULL_FOLLOWS_CALLEE else (2,))
        self._invoke(1)
        self._emit("UNPACK_SEQUENCE", 2)
        self._emit("PUSH_NULL")
        self._swap(2)
        self._emit("UNPACK_SEQUENCE", count + 1)
        self._swap_callee_and_null(count)

    def _swap_callee_and_null(self, above: int) -> None:
        if _NULL_FOLLOWS_CALLEE:
            self._swap(*(above + 2, above + 1, above + 2) if above else (2,))

    def _bound_method(self, load: Instr) -> None:
        """So that every call that the user wrote has a callee and a NULL."""
        argument: Any = load.arg
        if _IS_311:
            self._emit("LOAD_ATTR", argument)
        else:
            self._emit(load.name, (False, *argument[1:]))
        self._emit("PUSH_NULL")
        if not _NULL_FOLLOWS_CALLEE:
            self._swap(2)

    def _entry(self) -> None:
        hook, done, cells = self.hooks.entry(), Label(), self.code.co_cellvars
        places = [("DEREF", CellVar(name)) if name in cells else ("FAST", name) for name in self.parameters]
        self._emit("LOAD_CONST", hook)
        self._unless(hook, done)
        for kind, variable in places:
            self._emit(f"LOAD_{kind}", variable)
        self._emit("BUILD_TUPLE", len(places))
        self._invoke(0)
        self._emit("UNPACK_SEQUENCE", len(places) + 1)
        for kind, variable in reversed(places):
            self._emit(f"STORE_{kind}", variable)
        self.output.append(done)

    def _return(self, instruction: Instr) -> None:
        if instruction.name == "RETURN_CONST":
            self._emit("LOAD_CONST", instruction.arg)
        if not self._follows(_CONSTANTS):
            self._pass_through(self.hooks.exit())
        if self.parameters:
            self._swap(2)
            self._emit("POP_TOP")
        self._emit("RETURN_VALUE")

    def _pass_through(self, hook: Any) -> None:
        self._unless(hook, plain := Label())
        self._apply(hook)
        self.output.append(plain)

    # Instructions

    def _finish(self, instructions: list[Instr], plain: Label) -> None:
        done = Label()
        self.output += [instruction.copy() for instruction in instructions]
        self._emit("BUILD_LIST", 1)
        self._invoke(0)
        self._emit("JUMP_FORWARD", done)
        self.output += [plain, *instructions, done]

    def _unless(self, hook: Any, target: Label) -> None:
        self._emit("LOAD_CONST", hook)
        if _NULL_FOLLOWS_CALLEE:
            self._emit("TO_BOOL")
        self._emit("POP_JUMP_FORWARD_IF_FALSE" if _IS_311 else "POP_JUMP_IF_FALSE", target)

    def _apply(self, hook: Any) -> None:
        """To the top of the stack, which takes the place of a method's `self`."""
        self._emit("LOAD_CONST", hook)
        self._swap(2)
        self._invoke(0)

    def _invoke(self, count: int) -> None:
        if _IS_311:
            self._emit("PRECALL", count)
        self._emit("CALL", count)

    def _swap(self, *depths: int) -> None:
        for depth in depths:
            self._emit("SWAP", depth)

    def _emit(self, name: str, *argument: Any) -> None:
        self.output.append(Instr(name, *argument, location=self.location))


def _loads_method(instruction: Instr) -> bool:
    return instruction.name == "LOAD_METHOD" or (instruction.name.endswith("_ATTR") and _pushes_null(instruction))


def _pushes_null(instruction: Instr) -> bool:
    is_load = instruction.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_SUPER_ATTR")
    return is_load and type(instruction.arg) is tuple and bool(instruction.arg[0])


def _starts_a_whole_loop(items: list[Any], index: int) -> bool:
    """Whether a loop follows this instruction, whose body neither suspends nor leads out of it."""
    head = next(x for x in itertools.islice(items, index + 1, None) if type(x) is Instr)
    if head.name != "FOR_ITER":
        return False
    body = list(itertools.takewhile(lambda x: x is not head.arg, itertools.islice(items, index + 1, None)))
    labels = {x for x in body if type(x) is Label}
    steps = [x for x in body if type(x) is Instr and x is not head]
    leads_out = any(x.name in _LEAVING or (x.has_jump() and x.arg not in labels) for x in steps)
    return not leads_out and bool(steps) and steps[-1].is_final()  # a last `break` may just fall through


def _written_calls(items: list[Any]) -> set[int]:
    """The calls that stand in the source. The compiler's own, as for decorators and `with`, have no NULL."""
    places = {item: index for index, item in enumerate(items) if type(item) is Label}
    handlers = [(places[item.target], 0, ()) for item in items if type(item) is TryBegin]
    paths: list[tuple[int, int, tuple[int, ...]]] = [*handlers, (0, 0, ())]
    seen: set[int] = set()
    written = set()
    while paths:  # depths are relative, and `callees` has those at which a call that is being prepared will end
        start, depth, callees = paths.pop()
        for index, instruction in _straight_on(items, start, seen):
            if instruction.has_jump():
                paths.append((places[instruction.arg], depth + instruction.stack_effect(True), callees))
            depth += instruction.stack_effect(False)
            if instruction.name == "PUSH_NULL":
                callees += (depth - _NULL_FOLLOWS_CALLEE,)
            elif instruction.name == "LOAD_METHOD" or _pushes_null(instruction):
                callees += (depth - 1,)
            elif instruction.name in _CALLS:
                written |= {index} if depth in callees else set()
                callees = tuple(callee for callee in callees if callee < depth)
    return written


def _straight_on(items: list[Any], start: int, seen: set[int]) -> Iterator[tuple[int, Any]]:
    for index in range(start, len(items)):
        if index in seen:
            return
        seen.add(index)
        if type(item := items[index]) is Instr:
            yield index, item
            if item.is_final():
                return
