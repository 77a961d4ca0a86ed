"""Small edits of a Python file, such as a maintainer might make by mistake."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["function", "module", "test"]

_OPPOSITES: dict[type[ast.AST], str] = {
    ast.Eq: "!=",
    ast.NotEq: "==",
    ast.Lt: "<=",
    ast.LtE: "<",
    ast.Gt: ">=",
    ast.GtE: ">",
    ast.Is: "is not",
    ast.IsNot: "is",
    ast.In: "not in",
    ast.NotIn: "in",
    ast.Add: "-",
    ast.Sub: "+",
    ast.Mult: "+",
    ast.FloorDiv: "*",
    ast.And: "or",
    ast.Or: "and",
}


@dataclass(frozen=True)
class Mutation:
    """An edit that puts `text` in place of a file's bytes from `start` to `end`.

    In `text`, `{}` stands for those bytes. So a stored mutation holds none of the project's code.
    """

    kind: Kind
    file: str
    start: int
    end: int
    text: str

    def applied_to(self, source: bytes) -> bytes:
        new = self.text.encode().replace(b"{}", source[self.start : self.end])
        return source[: self.start] + new + source[self.end :]


def mutations_of(file: str, source: bytes, is_test: bool) -> Iterator[Mutation]:
    """Yield every mutation of the file. A few of them are no valid Python."""
    line_starts = [0, 0]
    for line in source.splitlines(keepends=True):
        line_starts.append(line_starts[-1] + len(line))

    def start_of(node: ast.expr) -> int:
        return line_starts[node.lineno] + node.col_offset

    def end_of(node: ast.expr) -> int:
        assert node.end_lineno and node.end_col_offset is not None
        return line_starts[node.end_lineno] + node.end_col_offset

    def visit(node: ast.AST, kind: Kind) -> Iterator[Mutation]:
        if isinstance(node, ast.JoinedStr):  # the places of its parts depend on the Python
            return
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
            return
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not is_test:
            kind = "function"
        if replaced := _replacement(node):
            yield Mutation(kind, file, start_of(replaced[0]), end_of(replaced[0]), replaced[1])
        if operation := _operation(node):
            left, operator, right = operation
            if opposite := _OPPOSITES.get(type(operator)):
                yield Mutation(kind, file, end_of(left), start_of(right), f" {opposite} ")
        for child in ast.iter_child_nodes(node):
            yield from visit(child, kind)

    yield from visit(ast.parse(source), "test" if is_test else "module")


def _replacement(node: ast.AST) -> tuple[ast.expr, str] | None:
    """An expression in the node, and a wrong one to put in its place."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test):
            return test, "(not ({}))"
        case ast.Return(value=ast.expr() as value) | ast.Expr(value=ast.Call() as value):
            return value, "None"
        case ast.Constant(value=bool()):
            return node, "(not {})"
        case ast.Constant(value=int()):
            return node, "({} + 1)"
        case ast.Constant(value=str()):
            return node, "({} + 'x')"
    return None


def _operation(node: ast.AST) -> tuple[ast.expr, ast.AST, ast.expr] | None:
    match node:
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            return left, operator, right
        case ast.BinOp(left=left, op=op, right=right) | ast.BoolOp(op=op, values=[left, right]):
            return left, op, right
    return None
