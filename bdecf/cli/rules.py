"""The flags of the rules, which `recommend` and `similar` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Exclude = Annotated[Path | None, Option(help="A file of items, or users and items, never to list.")]
Candidates = Annotated[
    Path | None, Option(help="A file of items, or users and items, to choose from.")
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE", help="Only such items. Also A,B and != < <= > >=. May be repeated."
    ),
]
Cap = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=N", help="At most N items for each value. May be repeated."),
]
Value = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Rank by an item's chance times this, such as a price."),
]
Boost = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE:FACTOR", help="Rank such items as if likelier. May be repeated."),
]
Pin = Annotated[
    list[str] | None, Option(metavar="ITEM", help="List this item first. May be repeated.")
]
Items = Annotated[Path | None, Option(help="Today's table of the items' columns, for the rules.")]
