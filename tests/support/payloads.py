"""Payloads that careless code would change on the way."""

from decimal import Decimal

from pydantic import AliasPath, BaseModel, Field


class Line(BaseModel):
    sku: str = Field(validation_alias="SKU")


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    note: str = Field("none", serialization_alias="remark")
    city: str = Field("nowhere", validation_alias=AliasPath("address", "city"))
    first: str = Field("", validation_alias=AliasPath("names", 1))
    lines: list[Line] = []
    total: Decimal = Decimal(0)


ORDER = Order.model_validate(
    {
        "orderId": 7,
        "note": "gift",
        "address": {"city": "Oslo"},
        "names": ["Dr", "Ada"],
        "lines": [{"SKU": "a"}],
        "total": "19.90",
    }
)
LONG_DECIMAL = "1234567890.123456789012345"
PLAIN = {
    "nul": {"text": "a\0b", "\0": 1},
    "emoji": "👩‍👩‍👧 \u2028",
    "huge": [2**64, -(10**40), 9007199254740993],
    "type-keys": {"__type__": "datetime", "__value__": "not a date"},
    "string": "just text",
    "null": None,
    "floats": [0.1, 1e22, -0.0, 5e-324, 1.0],
    "sql": "'); DROP TABLE effects; -- %s {schema} \\",
}
