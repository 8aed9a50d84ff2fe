"""The base of everything that `--set KEY=VALUE` can configure."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

T = TypeVar("T")


class Options(BaseModel):
    """Each field is a setting. Presets, methods and models declare their own."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]() ").split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Several = Annotated[tuple[T, ...], BeforeValidator(_split_commas)]
"""A setting with several values, written `64,32` on the command line."""
