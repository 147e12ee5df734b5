"""Compiles the user's files so that each loop reports its turns. No file is changed or written.

A trace function would slow all Python code down. Here `for x in data` becomes
`for x in HOOK.watch((data, 7))`, which hands `data` straight back for a loop inside a step.
"""

import ast
import builtins
import contextlib
import inspect
import os
import re
import sysconfig
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Callable, Iterable, Iterator, List, Optional, Set, Tuple

from leakcheck.worker.script import reading
from leakcheck.worker.script.finder import Finder, Site

_HOOK = "__leakcheck__"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep
_NOT_THE_USERS = re.compile(r"/(site|dist)-packages/|/__autograph_generated|/torchinductor_")

# Loops that belong to a library: the file, the function in it, and what to call the loop.
_LIBRARY_LOOPS = (
    (r"/keras/src/backend/\w+/trainer\.py$", "fit", "Keras's fit"),
    (r"/(tf_)?keras/(src/)?engine/training\.py$", "fit", "Keras's fit"),
    (r"/keras/(src/)?engine/training_\w+\.py$", "model_iteration", "Keras's fit"),
    (r"/tensorflow\w*/python/data/ops/iterator_ops\.py$", "__next__", "the tf.data iterator"),
    (r"/torch/utils/data/dataloader\.py$", "__next__", "the DataLoader"),
)
# Numba and torch.compile read a function's bytecode, and would not know the hook.
_COMPILERS = re.compile(r"jit|compile|vectorize|cfunc|stencil|overload")
_COMPILED_METHODS = ("forward",)


class Rewriter:
    def __init__(
        self, finder: Finder, package: Optional[str], on_import: Callable[[], None]
    ) -> None:
        """`package` is the user's even if it is installed, as after `-m`."""
        self._finder, self._on_import = finder, on_import
        self._package = package
        self._foreign = (sysconfig.get_paths()["stdlib"] + os.sep, _PACKAGE)

    @contextlib.contextmanager
    def installed(self, loaded: Iterable[Any]) -> Iterator[None]:
        """Every importer of source files ends in this loader, those of editable installs too.

        `loaded` are the modules that have been imported already.
        """
        plain = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> Optional[CodeType]:
            self._on_import()
            return self._rewritten(name or "", loader) or plain(loader, name)

        setattr(builtins, _HOOK, self._finder)  # stays, for threads and atexit handlers
        SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]
        with contextlib.ExitStack() as undo:
            undo.callback(delattr, SourceFileLoader, "get_code")  # it was inherited
            for module in loaded:
                self._patch_if_library(module, undo)
            yield

    def compile(self, source: bytes, path: str) -> CodeType:
        tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        self._finder.users_files.add(path)
        compiled = _compiled_functions(tree)
        scopes = [node for node in ast.walk(tree) if isinstance(node, reading.FUNCTIONS)]
        for scope in [tree, *(each for each in scopes if each.name not in compiled)]:
            self._finder.note_work(path, getattr(scope, "name", "<module>"), reading.work_in(scope))
            self._watch_loops(scope, path, None)
        return _compile(tree, path)

    def _rewritten(self, name: str, loader: SourceFileLoader) -> Optional[CodeType]:
        path = str(loader.path)
        for function, title in _library_loops(path):
            return self._compile_library(loader.get_data(path), path, function, title)
        is_foreign = path.startswith(self._foreign) or _NOT_THE_USERS.search(_portable(path))
        if not is_foreign or name.partition(".")[0] == self._package or self._finder.names(path):
            return self.compile(loader.get_data(path), path)
        return None

    def _patch_if_library(self, module: Any, undo: contextlib.ExitStack) -> None:
        names = vars(module) if isinstance(module, ModuleType) else {}
        path = str(names.get("__file__"))
        for name, title in _library_loops(path):
            with open(path, "rb") as file:
                compiled = self._compile_library(file.read(), path, name, title)
            new = {code.co_firstlineno: code for code in _inner(compiled) if code.co_name == name}
            undo.callback(names.__setitem__, _HOOK, names.get(_HOOK))
            names[_HOOK] = self._finder
            for owner in [names, *(vars(each) for each in names.values() if inspect.isclass(each))]:
                function = inspect.unwrap(owner.get(name, len))
                old = getattr(function, "__code__", None)
                if old and old.co_filename == path and old.co_firstlineno in new:
                    undo.callback(setattr, function, "__code__", old)
                    function.__code__ = new[old.co_firstlineno]

    def _compile_library(self, source: bytes, path: str, function: str, title: str) -> CodeType:
        tree = ast.parse(source, path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == function == "__next__":
                call = _template(f"{_HOOK}.element(self, {title!r})", node)
                node.body.insert(ast.get_docstring(node) is not None, call)
            elif isinstance(node, ast.FunctionDef) and node.name == function:
                self._watch_loops(node, path, title)
        return _compile(tree, path)

    def _watch_loops(self, scope: ast.AST, path: str, title: Optional[str]) -> None:
        nodes = list(reading.inside(scope))
        is_generator = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes)
        numbers = {
            node: self._finder.add(
                Site(path, node.lineno, reading.purpose_of(node, scope), is_generator, title)
            )
            for node in nodes
            if isinstance(node, ast.For) or (isinstance(node, ast.While) and not node.orelse)
        }
        for parent in [scope, *nodes]:
            for field in ("body", "orelse", "finalbody"):
                block = getattr(parent, field, None)
                if isinstance(block, list):
                    block[:] = [_watched(n, numbers[n]) if n in numbers else n for n in block]


def _portable(path: str) -> str:
    return path.replace(os.sep, "/")


def _library_loops(path: str) -> List[Tuple[str, str]]:
    return [row[1:] for row in _LIBRARY_LOOPS if re.search(row[0], _portable(path))]


def _inner(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _inner(constant)


def _watched(loop: Any, number: int) -> ast.stmt:
    """A `while` becomes a `for` with no variable, so that its start and end are seen too."""
    watched = _template(f"for () in {_HOOK}.watch(({_HOOK}.forever, {number})): pass", loop)
    if isinstance(loop, ast.For):
        watched.iter.args[0].elts[0] = loop.iter
        loop.iter = watched.iter
        return loop
    leave = _template("if not 0: break", loop)
    leave.test.operand = loop.test
    loop.body.insert(0, leave)
    watched.body = loop.body
    return watched  # type: ignore[no-any-return]


def _template(source: str, place: Any) -> Any:
    """A statement that tracebacks show as the first line of `place`."""
    statement = ast.parse(source).body[0]
    shown = getattr(place, "iter", None) or getattr(place, "test", place)
    for node in ast.walk(statement):
        ast.copy_location(node, shown)
        if "end_lineno" in node._attributes and shown.end_lineno != shown.lineno:
            vars(node).update(end_lineno=shown.lineno, end_col_offset=shown.col_offset)
    return statement


def _compile(tree: ast.Module, path: str) -> CodeType:
    # The name is also a global, where cloudpickle looks when it sends a function elsewhere.
    start = int(ast.get_docstring(tree) is not None)
    while start < len(tree.body) and getattr(tree.body[start], "module", "") == "__future__":
        start += 1
    tree.body.insert(start, ast.parse(f"{_HOOK} = {_HOOK}").body[0])
    return compile(tree, path, "exec", dont_inherit=True)


def _compiled_functions(tree: ast.AST) -> Set[str]:
    names: List[str] = list(_COMPILED_METHODS)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _COMPILERS.search(reading.name_of(node)):
            names += [argument.id for argument in node.args if isinstance(argument, ast.Name)]
        elif isinstance(node, ast.FunctionDef) and any(
            _COMPILERS.search(reading.name_of(decorator)) for decorator in node.decorator_list
        ):
            names += [each.name for each in ast.walk(node) if isinstance(each, ast.FunctionDef)]
    return set(names)
