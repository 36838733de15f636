"""Strict validation of settings, with a one-sentence message for the first error."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gengap.pipeline.common.errors import GengapError, SettingsError, format_unknown_name

PositiveInt = Annotated[int, Field(ge=1)]
ImageSize = Annotated[int, Field(ge=8, le=2048)]


class Settings(BaseModel):
    """An immutable table of settings that rejects unknown keys and does not coerce types."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            for key in values:
                if key not in keys:
                    raise ValueError(format_unknown_name("key", key, keys))
        return values


def validate_settings[SettingsType: Settings](
    settings_type: type[SettingsType], values: Mapping[str, Any], location: object
) -> SettingsType:
    """Validate `values`. Raises SettingsError, prefixed with `location`, for the first error."""
    try:
        return settings_type.model_validate(dict(values))
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = ".".join(
            str(key) for key in first_error["loc"] if isinstance(key, str) and "[" not in key
        )
        reason = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] not in ("value_error", "missing"):
            reason += f", not {first_error['input']!r}."
        raise SettingsError(f"{location}{f', {keys}' if keys else ''}: {reason}") from error
    except GengapError as error:
        raise SettingsError(f"{location}: {error}") from error
