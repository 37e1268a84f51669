"""Settings for each kind of member. docs/settings.md explains them at more length."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Share = Annotated[float, Field(ge=0, lt=1)]
Exponent = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with `defaults` for the fields that nobody has set."""
        return self.model_validate(defaults | self.model_dump(exclude_unset=True))


class LearnerSettings(Settings):
    """A Bayesian learner. Fields left unset are adapted to the data by `members.rules`."""

    kind: Literal["bayesian"] = "bayesian"

    # User tower
    encoder: Literal["recency", "recurrent", "row"] = "recency"
    half_lives: Annotated[list[PositiveFloat], Field(min_length=1)] = [1.0, 4.0, 16.0, 1000.0]
    history: Annotated[int, Field(ge=1, le=4096)] = 128
    rating_input: Literal["learned", "scaled"] = "learned"
    tower: Literal["residual", "plain"] = "residual"
    depth: NonNegativeInt = 1
    width: Annotated[int, Field(gt=0, multiple_of=4)] = 64
    hidden: PositiveInt = 128
    dropout: Share = 0.0

    # Item tower
    column: Literal["spectral", "full", "none"] = "none"
    item_ids: bool = True
    item_depth: NonNegativeInt = 0
    warm_start: bool = True
    damping: Exponent = 0.5

    # Last layers
    prior: Literal["gaussian", "laplace", "mixture", "none"] = "gaussian"
    prior_scale: PositiveFloat = 0.3
    kl_weight: NonNegativeFloat = 0.1

    # Matching
    head: Literal["product", "concatenate", "cosine", "none"] = "product"
    attention: Literal["tokens", "batch", "none"] = "tokens"
    attention_dropout: Share = 0.1
    skip: bool = True

    # Loss
    loss: Literal["softmax", "pairwise", "pointwise"] = "softmax"
    views: PositiveInt = 100
    hidden_share: Share = 0.5
    horizon: NonNegativeFloat = 0.0
    negatives: PositiveInt = 128
    negative_power: Exponent = 0.5
    head_targets: PositiveInt = 8
    head_negatives: PositiveInt = 4
    resample: Literal["weights", "bootstrap", "none"] = "weights"

    # Optimiser
    epochs: PositiveInt = 6
    max_steps: PositiveInt | None = None
    batch_users: PositiveInt = 32
    learning_rate: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 0.05
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @model_validator(mode="after")
    def _can_score(self) -> Self:
        if self.head == "none" and not self.skip:
            raise ValueError("head=none with skip=false leaves nothing to score with")
        return self


class EaseSettings(Settings):
    """EASE (Steck 2019): a ridge regression of each item on all the others."""

    kind: Literal["ease"] = "ease"
    l2: PositiveFloat = 300.0
    damping: Exponent = 0.0
    half_life: PositiveFloat | None = None
    max_side: PositiveInt = 10_000


class AlsSettings(Settings):
    """Matrix factorisation by alternating least squares (Hu, Koren and Volinsky 2008)."""

    kind: Literal["als"] = "als"
    factors: PositiveInt = 128
    l2: PositiveFloat = 60.0
    confidence: PositiveFloat = 4.0
    epochs: PositiveInt = 5


class NeighbourSettings(Settings):
    """Items that are often rated together."""

    kind: Literal["neighbours"] = "neighbours"
    power: Annotated[float, Field(ge=1, le=8)] = 1.0
    neighbours: PositiveInt = 200
    half_life: PositiveFloat | None = None


class FactorSettings(Settings):
    """Factors whose prior mean comes from an item's text. Each λ is a Gaussian's precision."""

    factors: PositiveInt = 128
    lambda_u: PositiveFloat = 1.0
    lambda_v: PositiveFloat = 10.0
    # A rated cell's is 1. None takes half the square root of the matrix's density.
    unrated_confidence: Annotated[float, Field(gt=0, lt=1)] | None = None
    epochs: PositiveInt = 8


class CdlSettings(FactorSettings):
    """Collaborative deep learning (Wang, Wang and Yeung 2015)."""

    kind: Literal["cdl"] = "cdl"

    # Autoencoder: words, *hidden, factors, and back
    hidden: list[PositiveInt] = [256]
    activation: Literal["tanh", "sigmoid"] = "tanh"
    masking: Share = 0.3
    lambda_w: NonNegativeFloat = 2.0
    lambda_n: PositiveFloat = 1.0
    lambda_s: PositiveFloat | None = None  # None is the limit ∞

    # Optimiser
    pretrain_epochs: NonNegativeInt = 1
    passes: PositiveInt = 1
    batch_items: PositiveInt = 2048
    learning_rate: PositiveFloat = 2e-3


class LdaSettings(FactorSettings):
    """Collaborative topic regression (Wang and Blei 2011)."""

    kind: Literal["lda"] = "lda"
    factors: PositiveInt = 64
    topic_prior: PositiveFloat = 0.03
    word_prior: PositiveFloat = 0.3
    topic_passes: PositiveInt = 5


class TfidfSettings(Settings):
    """Neighbours by the cosine of TF-IDF vectors."""

    kind: Literal["tfidf"] = "tfidf"
    damping: Exponent = 0.5


MemberSettings = Annotated[
    LearnerSettings
    | EaseSettings
    | AlsSettings
    | NeighbourSettings
    | CdlSettings
    | LdaSettings
    | TfidfSettings,
    Field(discriminator="kind"),
]
