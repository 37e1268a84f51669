"""What all settings have in common. Nothing here imports torch, so a typo is refused at once."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

ObjectiveName = Literal["ranking", "rating"]
Share = Annotated[float, Field(ge=0, lt=1)]
Exponent = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with `defaults` for the fields that nobody has set."""
        return self.model_validate(defaults | self.model_dump(exclude_unset=True))


class MemberSettings(Settings):
    """The base of each kind's settings. A kind gives `kind` its own name as the default."""

    kind: str
