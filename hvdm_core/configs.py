"""Configs are frozen dataclasses. They travel as JSON, where an unknown key or a wrong type is an error."""

from dataclasses import fields
from typing import Any, ClassVar, TypeVar

from .errors import InputError


class Config:
    """Base of every `@dataclass(frozen=True, kw_only=True)` config."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    def require_at_least(self, least: float, *names: str) -> None:
        """For `__post_init__`. With no names, checks every whole-number field."""
        for name in names or [field.name for field in fields(self) if field.type is int]:
            if not getattr(self, name) >= least:
                raise InputError(f"{name} must be at least {least}, not {getattr(self, name)}.")


C = TypeVar("C", bound=Config)


def parse_config(cls: type[C], values: Any, source: str) -> C:
    """Build `cls` from JSON-like `values`. `source` names their origin in the error."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(cls).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "unexpected_keyword_argument":
            raise InputError(f"{source}: unknown key '{key}'.") from None
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{source}: {key + ': ' if key else ''}{cause}") from None
