"""One reader for ratings, histories, pairs and items, from files and data frames."""

from bdecf.data.reading.lists import read_item_ids, read_pairs
from bdecf.data.reading.options import ReadOptions, Source
from bdecf.data.reading.times import parse_time

__all__ = ["ReadOptions", "Source", "parse_time", "read_item_ids", "read_pairs"]
