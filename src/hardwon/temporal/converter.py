"""The data converter of hardwon's own Temporal clients. It gives the same values as Temporal's default one, faster."""

from __future__ import annotations

import dataclasses
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from temporalio.converter import (
    AdvancedJSONEncoder,
    CompositePayloadConverter,
    DataConverter,
    DefaultPayloadConverter,
    JSONPlainPayloadConverter,
    JSONTypeConverter,
)

from hardwon.core import payloads


class _Encoder(AdvancedJSONEncoder):
    """Leaves out the deep copy that Temporal makes of a dataclass."""

    def default(self, o: Any) -> Any:
        return vars(o) if _is_payload(type(o)) else super().default(o)


class _Decoder(JSONTypeConverter):
    """Compiles each payload's types once. Temporal looks them up for every value."""

    def to_typed_value(self, hint: type, value: Any) -> Any:
        return _adapter(hint).validate_python(value) if _is_payload(hint) else JSONTypeConverter.Unhandled


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        usual = DefaultPayloadConverter.default_encoding_payload_converters
        others = [converter for converter in usual if not isinstance(converter, JSONPlainPayloadConverter)]
        super().__init__(*others, JSONPlainPayloadConverter(encoder=_Encoder, custom_type_converters=[_Decoder()]))


CONVERTER = DataConverter(payload_converter_class=_PayloadConverter)


def _is_payload(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and kind.__module__ == payloads.__name__


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
