"""Work out the plain expressions of a noxfile, as for a bare `nox` on Linux with no variable set.

Nothing of the file is run. A value is a string, a number, None, a list or a dict of those, or else
`OPAQUE`. A path is its string in a cell.
"""

import ast
import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from samerun.init.environment import UNKNOWN

OPAQUE: Any = object()  # a value that only running the file would reveal

ENVIRON = "os.environ"  # the name of the variables that the file itself sets

_MOST_STEPS = 200_000
_LONGEST = 10_000  # for a string or list, since a few lines can double one again and again
_FACTS = {
    "__file__": "/src/noxfile.py",
    "sys.platform": "linux",
    "sys.executable": "python",
    "os.name": "posix",
    "os.sep": "/",
    "os.pathsep": ":",
}
_COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda left, right: left in right,
    ast.NotIn: lambda left, right: left not in right,
}
# By the last part of the function's name.
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(["str", "fspath"], lambda value: as_word(value)),
    **dict.fromkeys(["list", "tuple"], list),
    **dict.fromkeys(["Path", "join"], lambda *parts: posixpath.join(*parts or ".")),
    **dict.fromkeys(["abspath", "realpath"], lambda path: posixpath.join("/src", path)),
    **dict.fromkeys(["create_tmp", "TemporaryDirectory", "mkdtemp"], lambda: "/tmp"),
    "bool": bool,
    "len": len,
    "dict": dict,
    "dirname": posixpath.dirname,
    "cwd": lambda: "/src",
    "system": lambda: "Linux",
    "getenv": lambda name, default=None: default,
    "param": lambda *values, **_: list(values),
}
_METHODS: dict[tuple[type, str], Callable[..., object]] = {
    **{(str, name): getattr(str, name) for name in ("split", "startswith", "endswith", "lower")},
    (str, "join"): str.join,
    (str, "replace"): lambda text, old, new: text.replace(old, new[:100]),
    (str, "joinpath"): posixpath.join,
    **{(str, name): lambda path: posixpath.join("/src", path) for name in ("resolve", "absolute")},
    (str, "as_posix"): str,
    (dict, "get"): dict.get,
    (dict, "copy"): dict.copy,
    (dict, "keys"): list,
}


class Values:
    """Evaluates expressions. After too many steps it raises ValueError."""

    def __init__(self) -> None:
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError("its sessions take too many steps to read")

    def of(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        """The value of `node`. `names` may have dotted ones, such as "session.python"."""
        self.step()
        try:
            value = self._of(node, names)
        except (TypeError, LookupError, AttributeError):  # as for any operation on OPAQUE
            return OPAQUE
        if isinstance(value, str | list) and len(value) > _LONGEST:
            self._steps += len(value) // 100  # for the time that it took to make
            return OPAQUE
        return value

    def items(self, nodes: list[ast.expr], names: Mapping[str, Any]) -> list[Any]:
        """The values of a list's or a call's items, with the starred ones spliced in."""
        values: list[Any] = []
        for node in nodes:
            value = self.of(node.value if isinstance(node, ast.Starred) else node, names)
            is_spliced = isinstance(node, ast.Starred) and isinstance(value, list)
            values += value if is_spliced else [value]
        return values

    def keywords(self, call: ast.Call, names: Mapping[str, Any]) -> dict[str, Any]:
        """A call's keyword arguments. An opaque `**options` is under the key "**"."""
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self.of(keyword.value, names)
            is_spliced = keyword.arg is None and isinstance(value, dict)
            found |= value if is_spliced else {keyword.arg or "**": value}
        return found

    def _of(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        def known(part: ast.expr) -> Any:
            value = self.of(part, names)
            if value is OPAQUE or (isinstance(value, str) and UNKNOWN in value):
                raise TypeError
            return value

        name = dotted(node)
        if name in names or name in _FACTS:
            return names[name] if name in names else _FACTS[name]
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return self.items(items, names)
            case ast.Dict(keys=keys, values=values):
                found: dict[Any, Any] = {}
                for key, item in zip(keys, values, strict=True):
                    found |= {known(key): self.of(item, names)} if key else known(item)
                return found
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
                scopes = [names]
                for loop in node.generators:
                    scopes = [inner for scope in scopes for inner in self._scopes(loop, scope)]
                return [self.of(item, scope) for scope in scopes]
            case ast.JoinedStr(values=parts):
                return "".join(as_word(self.of(part, names)) for part in parts)
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return known(inner)
            case ast.Attribute(value=inner, attr="parent"):
                return posixpath.dirname(known(inner))
            case ast.Subscript(value=inner, slice=ast.Slice(lower=lower, upper=upper, step=None)):
                return known(inner)[lower and known(lower) : upper and known(upper)]
            case ast.Subscript(value=inner, slice=index):
                return known(inner)[known(index)]
            case ast.UnaryOp(op=ast.Not() | ast.USub() as sign, operand=inner):
                return -known(inner) if isinstance(sign, ast.USub) else not known(inner)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return known(left) + known(right)
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return posixpath.join(known(left), known(right))
            case ast.BoolOp(op=sign, values=[*first, last]):
                for value in map(known, first):
                    if bool(value) == isinstance(sign, ast.Or):
                        return value
                return self.of(last, names)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self.of(body if known(test) else otherwise, names)
            case ast.Compare(left=left, ops=[sign], comparators=[right]):
                return _COMPARISONS[type(sign)](known(left), known(right))
            case ast.Call():
                return self._call(node, names)
        return OPAQUE

    def _scopes(
        self, loop: ast.comprehension, names: Mapping[str, Any]
    ) -> Iterator[Mapping[str, Any]]:
        """The names for each turn of a comprehension's loop whose conditions hold."""
        if not isinstance(loop.target, ast.Name):
            raise TypeError
        for value in self.of(loop.iter, names):
            self.step()
            scope = {**names, loop.target.id: value}
            if OPAQUE in (results := [self.of(test, scope) for test in loop.ifs]):
                raise TypeError
            if all(results):
                yield scope

    def _call(self, call: ast.Call, names: Mapping[str, Any]) -> Any:
        last = dotted(call.func).rpartition(".")[2]
        arguments, keywords = self.items(call.args, names), self.keywords(call, names)
        if last == "dependency_groups" and OPAQUE not in arguments[1:]:
            return [f"--group={name}" for name in arguments[1:]]
        if OPAQUE in arguments:
            return OPAQUE
        if isinstance(call.func, ast.Attribute):
            owner = self.of(call.func.value, names)
            if owner is not OPAQUE:
                return _METHODS[type(owner), call.func.attr](owner, *arguments)
        try:
            return _FUNCTIONS[last](*arguments, **keywords)
        except ValueError:
            return OPAQUE


def dotted(node: ast.expr) -> str:
    """A name such as "nox.options.sessions". Empty for any other expression."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=inner, attr=attribute) if start := dotted(inner):
            return f"{start}.{attribute}"
    return ""


def as_word(value: object) -> str:
    """A value as an argument of a command."""
    is_plain = isinstance(value, str | int | float) and not re.search("[\ud800-\udfff]", str(value))
    return str(value) if is_plain else UNKNOWN
