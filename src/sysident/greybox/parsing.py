"""From the text of an equation to an expression, through a whitelist. Nothing is executed."""

import ast
import difflib
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce

from sysident.errors import ArgumentError, LimitError
from sysident.greybox.expression import Node, apply, constant

LONGEST_TEXT, DEEPEST_NESTING = 10_000, 150

_OPERATORS: dict[type, Callable[..., Node]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
}
_UNARY: dict[str, Callable[[Node], Node]] = {
    **{name: partial(apply, name) for name in ("exp", "log", "sign", "tanh", "sin", "cos")},
    "sqrt": lambda a: a ** constant(0.5),
    "abs": lambda a: apply("pick", a, a, -a),
}
_FOLDED: dict[str, Callable[[Node, Node], Node]] = {
    "min": lambda a, b: apply("pick", a - b, b, a),
    "max": lambda a, b: apply("pick", a - b, a, b),
}
FUNCTIONS = (*_UNARY, *_FOLDED)
# A quote or # would hide text from the whitelist, Python would read x² as x2, and 2x is no product.
_ODD = re.compile(r"[^\w\s.,+\-*/^()]|[²³¹⁰-⁹]|(?<!\w)\d[\d._]*+(?:[eE][+-]?\d++)?+[^\W\d]")
_LAMBDA = "_lambda_"  # a common parameter, which Python's grammar reserves


def suggestion(name: object, known: Iterable[str]) -> str:
    """ " (did you mean 'x'?)" if a known name is close, else nothing."""
    by_lower = {one.lower(): one for one in known}
    close = difflib.get_close_matches(str(name)[:100].lower(), by_lower, 1)
    return f" (did you mean {by_lower[close[0]]!r}?)" if close else ""


def _shortened(text: str) -> str:
    return repr(text if len(text) <= 100 else text[:97] + "...")


class Formula:
    """A checked piece of text. ``place`` names it in messages; ``names`` are those it uses."""

    def __init__(self, place: str, text: str) -> None:
        if len(text) > LONGEST_TEXT:
            raise LimitError(
                f"{place} has {len(text):,} characters, past the limit of {LONGEST_TEXT:,}; "
                "move parts of it into terms="
            )
        self.place, self.text = place, text
        plain = " ".join(unicodedata.normalize("NFKC", text).split())
        self._source = re.sub(r"\blambda\b", _LAMBDA, plain).replace("^", "**")
        if odd := _ODD.search(text):
            raise self._refusal(f"{odd.group()!r} at character {odd.start() + 1} is not allowed")
        self.names: dict[str, None] = {}
        try:
            self._tree = ast.parse(self._source, mode="eval").body
        except RecursionError, MemoryError:
            raise self._too_deep() from None
        except (SyntaxError, ValueError) as error:
            rest = self._source[max((getattr(error, "offset", 0) or 1) - 1, 0) :]
            raise self._refusal(f"{error.args[0]}, at {_shortened(rest)}") from None
        self._check(self._tree, 0)

    def build(self, meanings: Mapping[str, Node]) -> Node:
        """The expression, with each name replaced by its meaning."""
        try:
            return self._build(self._tree, meanings)
        except ArithmeticError as error:
            raise ArgumentError(
                f"{self.place} is {_shortened(self.text)}, which has no value: {error}"
            ) from None

    def _check(self, tree: ast.expr, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            raise self._too_deep()
        if isinstance(tree, ast.Name):
            if tree.id in FUNCTIONS:
                raise self._refusal(f"the function {tree.id} has no argument in brackets")
            self.names[_name(tree)] = None
        for part in self._parts(tree):
            self._check(part, depth + 1)

    def _parts(self, tree: ast.expr) -> list[ast.expr]:
        """The operands of a piece of syntax, if it is on the whitelist."""
        match tree:
            case ast.Name():
                return []
            case ast.Constant(value=value) if type(value) in (int, float):
                return []
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return [left, right]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return [operand]
            case ast.Call(ast.Name(name), arguments, []):
                if name not in FUNCTIONS:
                    raise self._refusal(f"{name!r} is not a function{suggestion(name, FUNCTIONS)}")
                if not arguments or (len(arguments) == 1) != (name in _UNARY):
                    wanted = "one argument" if name in _UNARY else "two or more arguments"
                    raise self._refusal(f"{name} takes {wanted}")
                return arguments
        piece = ast.get_source_segment(self._source, tree) or ""
        raise self._refusal(f"{_shortened(piece)} is not allowed")

    def _build(self, tree: ast.expr, meanings: Mapping[str, Node]) -> Node:
        parts = [self._build(part, meanings) for part in self._parts(tree)]
        match tree:
            case ast.Name():
                return meanings[_name(tree)]
            case ast.BinOp(op=op) | ast.UnaryOp(op=op):
                return _OPERATORS[type(op)](*parts)
            case ast.Call(ast.Name(name)):
                return _UNARY[name](*parts) if name in _UNARY else reduce(_FOLDED[name], parts)
        return constant(float(ast.literal_eval(tree)))

    def _refusal(self, cause: str) -> ArgumentError:
        return ArgumentError(
            f"{self.place} is {_shortened(self.text)}: {cause}. An equation holds numbers, names, "
            f"+ - * / **, brackets and the functions {', '.join(FUNCTIONS)}"
        )

    def _too_deep(self) -> LimitError:
        return LimitError(
            f"{self.place} nests or chains more than {DEEPEST_NESTING} operations; "
            "move parts of it into terms="
        )


def _name(tree: ast.Name) -> str:
    return "lambda" if tree.id == _LAMBDA else tree.id
