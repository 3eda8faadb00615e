"""Making a failing program short, and printing it as a script."""

import ast
import copy

import numpy as np

from tests.fuzz.programs import names_in

# Each attempt may need a build.
_ATTEMPTS = 60


def _with_body(program, tree):
    body = ast.unparse(tree)
    return program._replace(
        body=body, arguments={x: a for x, a in program.arguments.items() if x in names_in(body)}
    )


def _replacements(node):
    """What may stand in the place of a node; for a statement, lists of statements."""
    if isinstance(node, ast.stmt):
        if not isinstance(node, ast.Return):
            yield []
        yield from (block for block in (getattr(node, "body", []), getattr(node, "orelse", [])) if block)
    elif isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        if isinstance(node, ast.Tuple) and len(node.elts) > 1:
            yield from (ast.Tuple([item], ast.Load()) for item in node.elts)
        elif isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.IfExp | ast.BoolOp):
            inner = [x.value if isinstance(x, ast.Attribute) else x for x in ast.iter_child_nodes(node)]
            yield from (x for x in inner if isinstance(x, ast.expr) and names_in(ast.unparse(x)))


class _Replace(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def _shorter(program):
    tree = ast.parse(program.body)
    for at, node in enumerate(ast.walk(tree)):
        for new in _replacements(node):
            twin = copy.deepcopy(tree)
            smaller = _with_body(program, _Replace(list(ast.walk(twin))[at], new).visit(twin))
            try:
                compile(smaller.source, "", "exec")
            except SyntaxError:
                continue
            stored = {
                x.id for x in ast.walk(twin) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
            }
            if names_in(smaller.body) <= {*stored, *smaller.arguments}:
                yield smaller


def _simpler(program):
    """Programs that are like one, but simpler in one respect."""
    *earlier, call = program.calls
    if earlier:
        yield program._replace(calls=(call,))
    yield from _shorter(program)
    for name, argument in program.arguments.items():
        if argument.layout != "C":
            yield program._replace(arguments=program.arguments | {name: argument._replace(layout="C")})
    for letter in {letter: None for argument in program.arguments.values() for letter in argument.shape}:
        for extent in (x for x in (2, 3, 5, 9, 17, 67) if x < getattr(call, letter)):
            for seed in (call.seed, 0):
                yield program._replace(calls=(*earlier, call._replace(**{letter: extent}, seed=seed)))


def shrink(program, failure, failure_of):
    """A simpler program with the same kind of failure, and that failure. `failure_of` runs a program."""
    program, tried = program._replace(calls=program.calls[: failure.call + 1]), set()
    while True:
        for candidate in _simpler(program):
            if repr(candidate) in tried or len(tried) >= _ATTEMPTS:
                continue
            tried.add(repr(candidate))
            if (found := failure_of(candidate)) and found.kind == failure.kind:
                program, failure = candidate, found
                break
            if found and found.kind == "hang":  # such as a loop whose bound has become huge
                return program, failure
        else:
            return program, failure


def _spelled(name, argument, call, value):
    if isinstance(value, np.ndarray) and (argument.layout != "C" or not 0 < value.size <= 20):
        return f"make({name!r}, {argument}, {call})"
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    dtype = "bfloat16" if argument.dtype == "bfloat16" else f"np.{argument.dtype}"
    return f"np.array({value.tolist()}, {dtype})" if value.ndim else f"{dtype}({value.item()})"


def script(program):
    """A script that prints what a program gives in NumPy and under jit."""
    lines = [program.source, "jitted = sdfg.jit(program)", "for function in (program, jitted):"]
    for call in program.calls:
        given = zip(program.arguments.items(), program.values(call), strict=True)
        lines += [
            f"    {name} = {_spelled(name, argument, call, value)}" for (name, argument), value in given
        ]
        names = ", ".join(program.arguments)
        lines.append(f"    print(function({names}), {names})")
    imports = "from cmath import inf, infj, nan, nanj\nfrom tests.fuzz.data import Argument, Call, make\n"
    return imports + "\n".join(lines) + "\n"
