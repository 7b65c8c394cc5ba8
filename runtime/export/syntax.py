"""Text, types and a manifest's expressions, spelled in C."""

import string

from mlsysc.runtime.dtypes import DType
from mlsysc.runtime.expressions import Expr

# Without the slash no text can open or close a comment, and without "??" none has a trigraph.
_PLAIN = frozenset((string.ascii_letters + string.digits + " !#$%&'()*+,-.:;<=>?@[]^_`{|}~").encode())
# The other operators are functions in support.c, which keeps their arithmetic in 64 bits.
_INFIX = {"and": "&&", "or": "||"}


def quote(text: str) -> str:
    """A string literal that is also safe inside a comment."""
    escaped = "".join(chr(x) if x in _PLAIN else f"\\{x:03o}" for x in text.encode(errors="replace"))
    return '"' + escaped.replace("??", "?\\077") + '"'


def scalar_type(dtype: DType) -> str:
    """Types that C lacks are passed as their bits."""
    if dtype.name.startswith("i") and dtype.name != "i1":
        return f"int{8 * dtype.size}_t"
    return {"f32": "float", "f64": "double"}.get(dtype.name, f"uint{8 * dtype.size}_t")


def expression(expr: Expr) -> str:
    """In support.c's terms, with the call `c` and, in a grid, the kernel `k`."""
    match expr:
        case int():
            return str(expr)
        case ("dim" | "stride" as word, value, axis):
            return f"c->values[{value}].{'shape' if word == 'dim' else 'strides'}[{axis}]"
        case ("misalignment", value):
            return f"(int64_t)(c->values[{value}].data % ALIGNMENT)"
        case ("scalar", value):
            return f"c->values[{value}].number"
        case ("sms",):
            return "c->sms"
        case ("resident",):
            return "k->resident"
    word, operands = expr[0], [expression(operand) for operand in expr[1:]]
    if word == "select":
        return "({} ? {} : {})".format(*operands)
    if word in _INFIX:
        return f"({operands[0]} {_INFIX[word]} {operands[1]})"
    return f"expr_{word}(c, {', '.join(operands)})"


def array(exprs: tuple[Expr, ...]) -> str:
    return f"(const int64_t[]){{{', '.join(map(expression, exprs))}}}" if exprs else "NULL"
