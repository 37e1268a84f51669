"""One reader for ratings, histories, pairs and items, from files and data frames."""

from bdecf.io.reading.lists import read_item_ids, read_pairs, read_user_times
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.times import parse_given_time, parse_time

__all__ = [
    "ReadOptions",
    "Source",
    "parse_given_time",
    "parse_time",
    "read_item_ids",
    "read_pairs",
    "read_user_times",
]
