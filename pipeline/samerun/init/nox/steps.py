"""Follow the statements of a noxfile's session, and note what it installs and runs."""

import ast
import posixpath
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any

from samerun.init.environment import UNKNOWN, Command, Environment
from samerun.init.keys import unknown_keys
from samerun.init.nox.values import ENVIRON, OPAQUE, Values, as_word, dotted
from samerun.project.settings_files import table

Names = MutableMapping[str, Any]

_SESSION: Any = object()  # the value of a session function's first argument
_RUNS = ("run", "run_install", "run_always")
_HARMLESS = ("log", "warn", "debug", "create_tmp", "print")
_MOST_DEPTH = 5


class NotPlain(Exception):
    """Only running the noxfile would tell what the session does at this statement."""

    def __init__(self, statement: ast.stmt) -> None:
        self.line = statement.lineno


class Steps:
    """Reads one session into `environment`. `module` has the file's own names."""

    def __init__(self, environment: Environment, values: Values, module: Mapping[str, Any]) -> None:
        self._environment = environment
        self._values = values
        self._environ = dict(table(module.get(ENVIRON)))
        self._module = {**module, ENVIRON: self._environ}
        self._variables: dict[str, str] = {}
        self._folder = ""
        self._facts: dict[str, Any] = {}

    def follow_session(self, function: ast.FunctionDef, python: Any, given: dict[str, Any]) -> None:
        """Follow a session with these values of its parameters, or raise NotPlain."""
        self._facts = {
            "posargs": [],
            "python": python,
            "name": self._environment.name,
            "interactive": False,
            "env": self._variables,
            "bin": "/venv/bin",
            "virtualenv.location": "/venv",
            "venv_backend": "virtualenv",
        }
        self._call(function, [_SESSION], given, depth=0)

    def follow(self, statements: list[ast.stmt], names: Names, depth: int = 0) -> bool:
        """Follow the statements, and return whether they reached a `return`."""
        for statement in statements:
            self._values.step()
            match statement:
                case ast.Return(value=returned):
                    if returned and self._uses_session(returned, names):
                        self.follow([ast.Expr(returned, lineno=statement.lineno)], names, depth)
                    return True
                case ast.Expr(value=ast.Call() as call):
                    self._statement_call(statement, call, names, depth)
                case (
                    ast.Assign(targets=[target], value=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ) if not self._uses_session(value, names):
                    self._assign(target, self._values.of(value, names), names)
                case ast.AugAssign(target=ast.Name() as target, op=sign, value=value):
                    total = self._values.of(ast.BinOp(target, sign, value), names)
                    self._assign(target, total, names)
                case ast.If(test=test) if (chosen := self._values.of(test, names)) is not OPAQUE:
                    if self.follow(statement.body if chosen else statement.orelse, names, depth):
                        return True
                case ast.For(iter=items) if isinstance(
                    found := self._values.of(items, names), list
                ):
                    for item in found[:]:
                        self._assign(statement.target, item, names)
                        if self.follow(statement.body, names, depth):
                            return True
                case ast.With() | ast.Try():
                    if self._follow_block(statement, names, depth):
                        return True
                case _:
                    self._pass_over(statement, names)
        return False

    def _follow_block(self, block: ast.With | ast.Try, names: Names, depth: int) -> bool:
        if isinstance(block, ast.Try):
            return self.follow([*block.body, *block.orelse, *block.finalbody], names, depth)
        folder = self._folder
        for item in block.items:
            if isinstance(call := item.context_expr, ast.Call) and self._uses_session(call, names):
                self._statement_call(block, call, names, depth)
            elif item.optional_vars:
                self._assign(item.optional_vars, self._values.of(call, names), names)
        has_returned = self.follow(block.body, names, depth)
        self._folder = folder
        return has_returned

    def _pass_over(self, statement: ast.stmt, names: Names) -> None:
        """Skip a statement that cannot be followed. The names that it may change become opaque."""
        if isinstance(statement, ast.FunctionDef):
            names[statement.name] = statement
            return
        nodes = list(ast.walk(statement))
        leaves = any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in nodes)
        if self._facts and (leaves or self._uses_session(statement, names)):
            raise NotPlain(statement)
        for node in nodes:
            match node:
                case ast.Name(id=name, ctx=ast.Store()):
                    names[name] = OPAQUE
                case (
                    ast.Subscript(value=changed, ctx=ast.Store() | ast.Del())
                    | ast.Attribute(
                        value=changed, attr="append" | "extend" | "insert" | "update" | "setdefault"
                    )
                ):
                    if isinstance(changed, ast.Name):
                        names[changed.id] = OPAQUE
                    elif isinstance(variables := names.get(dotted(changed)), dict):
                        variables[f"in line {statement.lineno}"] = OPAQUE  # as of `session.env`

    def _uses_session(self, tree: ast.AST, names: Names) -> bool:
        """Whether it may install or run something: by a call on the session, or with it."""
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            owner, _, method = dotted(call.func).rpartition(".")
            given = [owner if method not in (*_HARMLESS, "skip", "error") else ""]
            given += map(dotted, [*call.args, *(keyword.value for keyword in call.keywords)])
            if any(names.get(name) is _SESSION for name in given):
                return True
        return False

    def _assign(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Subscript):
            mapping, key = (self._values.of(part, names) for part in (target.value, target.slice))
            if isinstance(mapping, dict) and isinstance(key, str):
                mapping[key] = value
        elif isinstance(target, ast.Tuple):
            fits = isinstance(value, list) and len(value) == len(target.elts)
            for number, part in enumerate(target.elts):
                self._assign(part, value[number] if fits else OPAQUE, names)
        elif name := dotted(target):
            names[name] = value

    def _statement_call(
        self, statement: ast.stmt, call: ast.Call, names: Names, depth: int
    ) -> None:
        owner, _, method = dotted(call.func).rpartition(".")
        arguments, keywords = (
            self._values.items(call.args, names),
            self._values.keywords(call, names),
        )
        target = names.get(owner or method)
        if target is _SESSION:
            self._session_call(statement, method, arguments, keywords)
        elif isinstance(target, ast.FunctionDef) and self._facts and depth < _MOST_DEPTH:
            self._call(target, arguments, keywords, depth + 1)
        elif isinstance(target, list) and method in ("append", "extend") and len(arguments) == 1:
            is_spliced = method == "extend" and isinstance(arguments[0], list)
            names[owner] = target + (arguments[0] if is_spliced else arguments)
        elif isinstance(target, dict) and method == "update":
            for added in [*arguments, keywords]:
                target.update(added if isinstance(added, dict) else {"...": OPAQUE})
        elif method == "chdir" and len(arguments) == 1:
            self._folder = posixpath.join(self._folder, as_word(arguments[0]))
        else:
            self._pass_over(statement, names)
            if self._facts and method not in _HARMLESS:
                self._environment.left_out.append(f"the call in line {statement.lineno}")

    def _session_call(
        self, statement: ast.stmt, method: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> None:
        words, environment = [as_word(value) for value in arguments], self._environment
        if method in ("chdir", "cd") and len(words) == 1:
            self._folder = posixpath.join(self._folder, words[0])
        elif method in ("skip", "error"):
            environment.obstacle = "stops itself"
        elif method == "notify":
            environment.left_out.append(f"what {environment.name} notifies")
        elif method in (*_RUNS, "install") and words and UNKNOWN not in words[0]:
            is_installing = method != "run" or {"install", "sync"} & set(words[:4])
            if is_installing and UNKNOWN in "".join(words):
                raise NotPlain(statement)
            own = keywords.get("env") or {}
            if not isinstance(own, dict):
                own = {"in `env`": OPAQUE}
            all_set = self._environ | self._variables | own
            given = {name: value for name, value in all_set.items() if value}
            variables = {str(name): as_word(value) for name, value in given.items()}
            if method == "install":
                words = ["pip", "install", *words]
            environment.commands.append(Command(words, variables, self._folder))
            for key in unknown_keys("nox call", keywords):
                environment.left_out.append(f"the argument {key} in line {statement.lineno}")
        elif method not in _HARMLESS:
            raise NotPlain(statement)

    def _call(
        self, function: ast.FunctionDef, arguments: list[Any], keywords: dict[str, Any], depth: int
    ) -> None:
        signature, names = function.args, ChainMap[str, Any]({}, self._module)
        positional = [argument.arg for argument in [*signature.posonlyargs, *signature.args]]
        defaults = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip((one.arg for one in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        given = dict.fromkeys(positional, OPAQUE)
        given |= {name: self._values.of(node, names) for name, node in defaults if node}
        given |= dict(zip(positional, arguments, strict=False)) | keywords
        if signature.vararg:
            given[signature.vararg.arg] = arguments[len(positional) :]
        for name, value in given.items():
            names[name] = value
            if value is _SESSION:
                names.update({f"{name}.{key}": fact for key, fact in self._facts.items()})
        self.follow(function.body, names, depth)
