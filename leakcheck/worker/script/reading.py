"""What a loop's source says about its purpose: whether it trains, loads data, or can end."""

import ast
import re
from typing import Iterable, Iterator, List, NamedTuple, Optional, Set, Union

LoopNode = Union[ast.For, ast.While]
LOOPS = (ast.For, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# A call by such a name is taken to hold a loop, even if its source has not been seen.
STARTS_WORK = re.compile(r"(^|_)(fit|train|main|run)(_|$)")
STARTS_TRAINING = re.compile(r"^_*(run_)?(fit|train|training)(_(?!test)|$)")
_TRAINS = re.compile(r"epoch|backward|gradient|train_step|train_on_batch|optimi[sz]er", re.I)
_COUNTS_STEPS = re.compile(r"step|batch|iteration", re.I)
_LOADS = re.compile(r"(^|_)(pre)?(load|(im)?read|parse|decode|preprocess|tokeni[sz]e)(_|$)", re.I)
_FILLING_METHODS = ("append", "extend", "add", "update", "insert", "setdefault")


class Purpose(NamedTuple):
    counts_epochs: bool = False
    trains: bool = False
    loads: bool = False  # it fills a container for later work to read
    may_leave: bool = False  # before its iterable or its condition ends it
    is_endless: bool = False


class Work(NamedTuple):
    """A loop, or a call that may hold one."""

    line: int  # of the outermost loop around it, if there is one
    called: Optional[str]
    trains: bool


def purpose_of(loop: LoopNode, scope: ast.AST) -> Purpose:
    header = " ".join(_words([loop.target if isinstance(loop, ast.For) else loop.test]))
    filled = set(_filled_by(loop))
    loads = not _COUNTS_STEPS.search(header) and (
        _feeds_later_work(filled, loop, scope)
        or _outlives(filled, scope)
        or any(_LOADS.search(name_of(node)) for node in inside(loop) if isinstance(node, ast.Call))
    )
    may_leave = any(
        isinstance(node, (ast.Break, ast.Return, ast.Raise)) or name_of(node).endswith("exit")
        for node in inside(loop)
    )
    is_endless = _is_always_true(loop) and not may_leave
    return Purpose("epoch" in header.lower(), _trains(loop), loads, may_leave, is_endless)


def work_in(node: ast.AST, loop_line: int = 0) -> Iterator[Work]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, LOOPS):
            yield Work(loop_line or child.lineno, None, _trains(child))
            yield from work_in(child, loop_line or child.lineno)
        elif not isinstance(child, FUNCTIONS):
            if isinstance(child, ast.Call):
                called = name_of(child.func)
                yield Work(loop_line or child.lineno, called, bool(STARTS_TRAINING.search(called)))
            yield from work_in(child, loop_line)


def inside(scope: ast.AST) -> Iterator[ast.AST]:
    """Its nodes in the order of the source, without those of the functions that it defines."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        node = pending.pop()
        if not isinstance(node, FUNCTIONS):
            yield node
            pending += list(ast.iter_child_nodes(node))[::-1]


def name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Call):
        return name_of(node.func)
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _words(nodes: Iterable[ast.AST]) -> Set[str]:
    return {name_of(each) for node in nodes for each in ast.walk(node)} - {""}


def _trains(loop: LoopNode) -> bool:
    return any(map(_TRAINS.search, _words([loop])))


def _is_always_true(loop: LoopNode) -> bool:
    try:
        return isinstance(loop, ast.While) and bool(ast.literal_eval(loop.test))
    except (ValueError, TypeError):
        return False


def _filled_by(loop: LoopNode) -> Iterator[str]:
    for node in inside(loop):
        container: Optional[ast.AST] = None
        if isinstance(node, ast.Attribute):
            container = node.value if node.attr in _FILLING_METHODS else None
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            container = node.value
        elif isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List):
            container = node.target
        while isinstance(container, ast.Subscript):
            container = container.value
        if container is not None:
            yield name_of(container)


def _feeds_later_work(filled: Set[str], loop: LoopNode, scope: ast.AST) -> bool:
    """Follows the containers through assignments, as in `x = np.stack(images)`."""
    last_line = max(getattr(node, "lineno", 0) for node in ast.walk(loop))
    carriers = set(filled)
    for node in inside(scope) if filled else ():
        if getattr(node, "lineno", 0) <= last_line:
            continue
        is_work = isinstance(node, LOOPS) or (
            isinstance(node, ast.Call) and STARTS_WORK.search(name_of(node))
        )
        if is_work and carriers & _words([node]):
            # A later loop that fills the same container goes on with the leak.
            return not (isinstance(node, LOOPS) and carriers & set(_filled_by(node)))
        if isinstance(node, ast.Assign) and carriers & _words([node.value]):
            carriers |= _words(node.targets)
    return False


def _outlives(filled: Set[str], scope: ast.AST) -> bool:
    """Whether a function returns what it filled, or a constructor keeps it."""
    if not filled or getattr(scope, "name", "") == "__init__":
        return bool(filled)
    returns: List[ast.AST] = [node for node in inside(scope) if isinstance(node, ast.Return)]
    return bool(filled & _words(returns))
