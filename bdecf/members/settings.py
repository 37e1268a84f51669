"""What all settings have in common. Nothing here imports torch, so a typo is refused at once."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

ObjectiveName = Literal["ranking", "rating"]
Share = Annotated[float, Field(ge=0, lt=1)]
Exponent = Annotated[float, Field(ge=0, le=1)]
# A width, or a number of draws or passes. The memory check holds most of them lower still.
MOST_SIZE = 1_000_000
Size = Annotated[int, Field(gt=0, le=MOST_SIZE)]
MOST_PARTS = 1000  # layers, copies, folds, threads, or entries in a list
Depth = Annotated[int, Field(ge=0, le=MOST_PARTS)]
Parts = Annotated[int, Field(gt=0, le=MOST_PARTS)]
LARGEST = 10**18  # for a cap, which costs nothing once it exceeds the data, but must fit 64 bits


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _fits_64_bits(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, int) and value > LARGEST and info.field_name != "seed":
            raise ValueError("must be at most 10^18")
        return value

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with `defaults` for the fields that nobody has set."""
        return self.model_validate(defaults | self.model_dump(exclude_unset=True))


class MemberSettings(Settings):
    """The base of each kind's settings. A kind gives `kind` its own name as the default."""

    kind: str
