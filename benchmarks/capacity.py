"""DynamoDB's rules for item sizes and capacity units, on items in its JSON, and AWS's list prices."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from decimal import Decimal
from typing import Any

Item = dict[str, Any]

WRITE_UNIT_BYTES = 1024
READ_UNIT_BYTES = 4096
STORAGE_OVERHEAD_BYTES = 100

# Dollars per million, on demand in us-east-1.
WRITE_UNIT_PRICE = 0.625
READ_UNIT_PRICE = 0.125
S3_PUT_PRICE = 5.0
S3_GET_PRICE = 0.4


@dataclass
class Cost:
    requests: int = 0
    read_units: float = 0
    write_units: int = 0
    s3_puts: int = 0
    """PUT, COPY and LIST, which cost the same."""
    s3_gets: int = 0
    bytes_sent: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def per_million(self) -> tuple[float, float, float]:
        """Dollars for reads, writes and S3 requests, if this were done a million times."""
        s3 = self.s3_puts * S3_PUT_PRICE + self.s3_gets * S3_GET_PRICE
        return self.read_units * READ_UNIT_PRICE, self.write_units * WRITE_UNIT_PRICE, s3


def item_size(item: Item | None) -> int:
    return sum(len(name.encode()) + _value_size(value) for name, value in (item or {}).items())


def _value_size(typed: dict[str, Any]) -> int:
    ((kind, value),) = typed.items()
    match kind:
        case "S":
            return len(value.encode())
        case "B":
            return len(value.rstrip("=")) * 3 // 4
        case "N":
            digits = "".join(map(str, Decimal(value).as_tuple().digits)).strip("0")
            return math.ceil(len(digits) / 2) + 1
        case "L":
            return 3 + sum(1 + _value_size(member) for member in value)
        case "M":
            return 3 + len(value) + item_size(value)
        case "SS" | "BS" | "NS":
            return sum(_value_size({kind[0]: member}) for member in value)
    return 1


def read_units(items: Iterable[Item | None], consistent: bool) -> float:
    """For items that are rounded together: a page of a Query or Scan, or a single item."""
    return max(1, math.ceil(sum(map(item_size, items)) / READ_UNIT_BYTES)) / (1 if consistent else 2)


def write_units(*versions: Item | None) -> int:
    """For one write, by the largest version of the item."""
    return max(1, math.ceil(max(map(item_size, versions)) / WRITE_UNIT_BYTES))


@dataclass(frozen=True)
class Index:
    keys: tuple[str, ...]
    projected: frozenset[str] | None
    """Every attribute of an entry, or `None` for all of the item's."""

    def entry(self, item: Item | None) -> Item | None:
        if item is None or any(key not in item for key in self.keys):
            return None
        return item if self.projected is None else {name: item[name] for name in self.projected & set(item)}

    def write_units(self, old_item: Item | None, new_item: Item | None) -> int:
        old, new = self.entry(old_item), self.entry(new_item)
        if old == new:
            return 0
        if old and new and any(old[key] != new[key] for key in self.keys):
            return write_units(old) + write_units(new)
        return write_units(old, new)


@dataclass(frozen=True)
class Schema:
    keys: tuple[str, ...]
    indexes: tuple[Index, ...]

    @classmethod
    def of(cls, table: dict[str, Any]) -> "Schema":
        """From DescribeTable."""

        def keys(described: dict[str, Any]) -> tuple[str, ...]:
            return tuple(key["AttributeName"] for key in described["KeySchema"])

        def index(described: dict[str, Any]) -> Index:
            projection = described["Projection"]
            names = frozenset((*keys(table), *keys(described), *projection.get("NonKeyAttributes", ())))
            return Index(keys(described), None if projection["ProjectionType"] == "ALL" else names)

        return cls(keys(table), tuple(map(index, table.get("GlobalSecondaryIndexes", ()))))

    def stored_bytes(self, item: Item) -> int:
        copies = (item, *(index.entry(item) for index in self.indexes))
        return sum(item_size(copy) + STORAGE_OVERHEAD_BYTES for copy in copies if copy)
