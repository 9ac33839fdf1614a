"""Conditions on the 64 bytes of an SQE, written once and translated to Python and to C.

A condition is a Python expression over:

- `dma.length` and the like: a field of the entry read through one of the layouts in `READINGS`;
- `Type.SDMA` and the like: a member of one of `CONSTANTS`; `x in Type` holds for any member;
- the names in `TERMS`;
- `V1` and `V2`. What follows a false one in an `and` is dropped, so it may name fields of one generation;
- `all_zero`.
"""

import ast
from collections.abc import Callable
from enum import IntEnum
from functools import cache

from . import enums
from .codegen import Source, read_expression
from .fields import Field, Joined
from .layout import LAYOUTS

GENERATIONS = ("v1", "v2")

READINGS = {
    "v1": {
        "dma": "rt_memcpy_v1",
        "notify": "rt_notify_v1",
        "write": "rt_write_value_v1",
        "pointer": "rt_memcpy_ptr_v1",
        "other": "rt_memcpy_v2",
    },
    "v2": {
        "dma": "rt_memcpy_v2",
        "notify": "rt_notify_v2",
        "write": "rt_write_value_v2",
        "pointer": "rt_memcpy_ptr_v2",
        "other": "rt_memcpy_v1",
    },
}

CONSTANTS: dict[str, type[IntEnum]] = {
    "Kind": enums.SdmaOpKind,
    "Data": enums.SdmaDataType,
    "Cmo": enums.CmoOpcode,
    "Credit": enums.KernelCredit,
    "RecordMode": enums.NotifyRecordModeV2,
    "Awsize": enums.WriteValueAwsize,
    "TypeV2": enums.SqeTypeV2,
}

TERMS = {
    "type": "dma.type",
    "is_dma": "type == Type.SDMA or (V2 and type == Type.CMO)",
    "is_direct_dma": "is_dma and not dma.ptr_mode",
    "is_notify": "type in (Type.NOTIFY_RECORD, Type.NOTIFY_WAIT)",
    "is_write": "type == Type.WRITE_VALUE",
    "kind": "dma.opcode & 15",
    "data_type": "dma.opcode >> 4",
    "is_copy": "dma.opcode == Kind.CPY",
    "is_cmo": "dma.opcode in Cmo",
    "is_memset": "dma.opcode == Kind.MEMSET",
    "is_reduce": "kind in (Kind.ADD, Kind.MAX, Kind.MIN, Kind.EQUAL) and data_type in Data",
    "element_size": "1 if data_type in (Data.INT8, Data.UINT8)"
    " else 4 if data_type in (Data.INT32, Data.UINT32, Data.FP32) else 2",
    # Every known producer sets these four bits, and v1 keeps them one place higher than v2.
    "has_own_marks": "dma.sssv and dma.dssv and dma.sns and dma.dns",
    "has_other_marks": "other.sssv and other.dssv and other.sns and other.dns",
}

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.Gt: ">", ast.LtE: "<=", ast.GtE: ">=",
    ast.Add: "+", ast.Sub: "-", ast.Mod: "%",
    ast.BitAnd: "&", ast.BitOr: "|", ast.LShift: "<<", ast.RShift: ">>",
}  # fmt: skip


class Python:
    """Translates to an expression over the bytes `raw`."""

    AND, OR, NOT = " and ", " or ", "not "
    CHOICE = "({yes} if {test} else {no})"
    ALL_ZERO = "(not any(raw))"

    def __init__(self, gen: str) -> None:
        self.gen = gen
        self.constants = CONSTANTS | {"Type": enums.SQE_TYPES[gen]}

    def __call__(self, condition: str) -> str:
        return self.emit(ast.parse(condition, mode="eval").body)

    def read(self, layout: str, field: Field | Joined) -> str:
        return read_expression(field)

    def member(self, value: str, options: list[str]) -> str:
        return f"({value} in {{{', '.join(options)}}})"

    def emit(self, node: ast.expr) -> str:
        emit = self.emit
        match node:
            case ast.Constant(int(number)):
                return str(number)
            case ast.Name("V1" | "V2" as name):
                return str(int(name.lower() == self.gen))
            case ast.Name("all_zero"):
                return self.ALL_ZERO
            case ast.Name(name):
                return self(TERMS[name])
            case ast.Attribute(ast.Name(owner), name) if owner in self.constants:
                return str(self.constants[owner][name].value)
            case ast.Attribute(ast.Name(owner), name):
                layout = READINGS[self.gen][owner]
                return self.read(layout, LAYOUTS[layout].readable[name])
            case ast.BoolOp(ast.And(), [ast.Name("V1" | "V2") as first, *_]) if emit(first) == "0":
                return "0"
            case ast.BoolOp(operator, values):
                return f"({(self.AND if isinstance(operator, ast.And) else self.OR).join(map(emit, values))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"({self.NOT}{emit(operand)})"
            case ast.IfExp(test, yes, no):
                return self.CHOICE.format(test=emit(test), yes=emit(yes), no=emit(no))
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                return self.member(emit(left), [emit(option) for option in options])
            case ast.Compare(left, [ast.In()], [ast.Name(enum)]):
                return self.member(emit(left), [str(member.value) for member in self.constants[enum]])
            case ast.Compare(left, [ast.NotIn()], right):
                return f"({self.NOT}{emit(ast.Compare(left, [ast.In()], right))})"
            case ast.Compare(left, [comparison], [right_side]):
                return f"({emit(left)} {_OPERATORS[type(comparison)]} {emit(right_side)})"
            case ast.BinOp(left, arithmetic, right_side):
                return f"({emit(left)} {_OPERATORS[type(arithmetic)]} {emit(right_side)})"
        raise SyntaxError(f"not allowed in a condition: {ast.unparse(node)}")


class C(Python):
    """Translates to an expression over `e`, a union of the layouts in `READINGS` and `words[8]`."""

    AND, OR, NOT = " && ", " || ", "!"
    CHOICE = "({test} ? {yes} : {no})"
    ALL_ZERO = f"(!({' | '.join(f'e.words[{word}]' for word in range(8))}))"

    def read(self, layout: str, field: Field | Joined) -> str:
        if isinstance(field, Joined):
            low, high = self.read(layout, field.low), self.read(layout, field.high)
            return f"({low} | (uint64_t){high} << {field.low.bits})"
        return f"e.{layout}.{field.name}"

    def member(self, value: str, options: list[str]) -> str:
        return f"({' || '.join(f'{value} == {option}' for option in options)})"


@cache
def evaluator(expression: str, gen: str) -> Callable[[bytes], int]:
    """A function that works out `expression` for an entry in a queue of generation `gen`."""
    return Source("condition").define("evaluate", "raw", [f"return {Python(gen)(expression)}"])
