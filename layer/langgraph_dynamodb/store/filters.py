"""LangGraph's search filters, checked once and turned into a test of an item's value."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import invalid
from ..storage.json_serde import MAX_DEPTH

Test = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(conditions: object) -> Test | None:
    """The test for a filter, or `None` if it lets everything through. Top-level keys are always fields."""
    if conditions is not None and not isinstance(conditions, Mapping):
        raise invalid("filter", f"must be a dict, not {type(conditions).__name__}")
    return _fields(conditions, 0) if conditions else None


def _fields(wanted: Mapping[Any, Any], depth: int) -> Test:
    tests = [(name, _condition(member, depth + 1)) for name, member in wanted.items()]
    return lambda value: isinstance(value, dict) and all(test(value.get(name)) for name, test in tests)


def _condition(wanted: Any, depth: int) -> Test:
    if depth > MAX_DEPTH:
        raise invalid("filter", f"contains itself, or is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(wanted, Mapping):
        if not any(isinstance(name, str) and name.startswith("$") for name in wanted):
            return _fields(wanted, depth)
        comparisons = [_comparison(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in comparisons)
    if isinstance(wanted, list | tuple):
        members = [_condition(member, depth + 1) for member in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(members)
            and all(map(operator.call, members, value))
        )
    return _comparison("$eq", wanted)


def _comparison(name: Any, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERINGS:
        known = ", ".join([*_EQUALITIES, *_ORDERINGS])
        raise invalid("filter", f"has {name!r:.40} where an operator belongs; the operators are {known}")
    if operand is None or isinstance(operand, Mapping | list | tuple | set):
        raise invalid("filter", f"compares by {name} with a {type(operand).__name__}, which has no order")

    def ordered(value: Any) -> bool:
        try:
            return bool(_ORDERINGS[name](value, operand))
        except TypeError:  # A missing field, or a number against a string.
            return False

    return ordered
