"""Recognises text that is no category, in a column that the user has not declared: dates, numbers and free text."""

import datetime
import re
from typing import Any

import numpy as np

from jboost._tables.frames import Factor, reads_as_number
from jboost._tables.words import UNSPACED

NEARLY_ALL = 0.9
MIN_DISTINCT_NUMBERS = 10  # fewer are as likely to be labels
MAX_CATEGORIES_OF_SINGLE_ROWS = 100
MIN_SENTENCE_WORDS, MIN_SENTENCE_SHARE = 3, 1 / 3  # Many titles and comments are shorter.
MIN_DISTINCT_SENTENCES = 10
SAMPLED_VALUES, SAMPLED_TEXTS = 200, 1000
DECLARE = "or declare it a category in categorical_features"

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d.*)?)?|\d{4}-W\d\d-\d|\d{8}T\d{4}.*")
_ISO_CLOCK = re.compile(r"\d\d:\d\d(:\d\d(\.\d+)?)?")
_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"([12]\d{3})"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?([a-z]{1,5}|[+-]\d\d:?\d\d))*"
_OTHER_DATES = (
    rf"({_DAY}[/-]{_MONTH}|{_MONTH}[/-]{_DAY})[/-]({_YEAR}|\d\d)",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}|\d\d\.(0\d|1[0-2])\.\d\d",
    rf"{_YEAR}[/.-]{_MONTH}[/.-]{_DAY}|{_YEAR}/{_MONTH}|{_MONTH}/{_YEAR}|{_YEAR}年{_MONTH}月{_DAY}日",
    rf"({_DAY}(st|nd|rd|th)?[ /.-]*{_MONTH_NAME}|{_MONTH_NAME}[ /-]{_DAY}(st|nd|rd|th)?)[ ,/-]*({_YEAR}|\d\d)",
    rf"{_MONTH_NAME}[ ,/-]+{_YEAR}|{_YEAR}[ /-]{_MONTH_NAME}[ /-]{_DAY}|{_MONTH_NAME} +{_DAY} {_CLOCK} {_YEAR}",
)
_OTHER_TIME = re.compile(
    rf"([a-z]{{3,9}},? )?({'|'.join(_OTHER_DATES)})(([ ,t:]+| at ){_CLOCK})?|\d{{1,2}}:\d\d(:\d\d)? ?[ap]\.?m\.?",
    re.IGNORECASE,
)
# A sentence in these scripts has no spaces, so two of their letters count as a word.
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+")


def parse_time(text: str) -> datetime.datetime | datetime.time | str | None:
    """Read an ISO 8601 date or time of day. Blank text gives None, and any other text comes back as it is."""
    if (stripped := text.strip()) in ("", "NaT"):
        return None
    try:
        if _ISO_DATE.fullmatch(stripped):
            return datetime.datetime.fromisoformat(f"{stripped}-01" if len(stripped) == 7 else stripped)
        return datetime.time.fromisoformat(stripped) if _ISO_CLOCK.fullmatch(stripped) else text
    except ValueError:
        return text


def sample_times(column: Factor, label: str) -> list[Any]:
    """Parse some values of a column of text if it holds ISO dates or times. Raise for dates in another spelling."""
    texts = _sample(column)
    parsed = [time for time in (parse_time(x) if isinstance(x, str) else x for x in texts) if time is not None]
    times = [time for time in parsed if isinstance(time, datetime.datetime | datetime.time)]
    others = [text for text in parsed if isinstance(text, str) and _OTHER_TIME.fullmatch(text.strip())]
    if 2 * (len(times) + len(others)) <= len(parsed):
        return []
    if others:
        raise ValueError(
            f"{label} holds dates or times as text, such as {others[0]!r}, and only ISO 8601 has one meaning. Parse it "
            f"first, as with pd.to_datetime(column, format=...), {DECLARE}."
        )
    return times


def refuse_numbers(column: Factor, label: str) -> None:
    """Raise if a column holds mostly distinct numbers as text. As categories, they would lose their order."""
    is_number = np.array([reads_as_number(value) for value in column.values], bool)
    if (distinct := is_number.sum()) < max(NEARLY_ALL * len(is_number), MIN_DISTINCT_NUMBERS):
        return
    positions = column.positions[column.positions >= 0]
    if 2 * distinct <= (by_row := is_number[positions]).sum():
        return
    first_word = column.values[positions[by_row.argmin()]]
    other = "" if by_row.all() else f" The first value that is no number is {first_word!r}."
    numbers = (str(value) for value, reads in zip(column.values, is_number) if reads)
    if formatted := next((text for text in numbers if re.search("[,$€£¥%]", text)), None):
        cure = (
            f"Remove the signs and the thousands separators from values such as {formatted!r}, as with "
            'column.str.replace(",", "") or read_csv\'s thousands= and decimal=, and convert it with pd.to_numeric'
        )
    else:
        cure = 'Convert it to numbers, as with pd.to_numeric(column, errors="coerce")'
    raise ValueError(f"{label} holds numbers as text, and most are distinct.{other} {cure}, {DECLARE}.")


def is_mostly_distinct(values: int, rows: int) -> bool:
    """Tell whether a column has so many distinct values that trees could only learn its rows by heart."""
    return values > MAX_CATEGORIES_OF_SINGLE_ROWS and 2 * values > rows


def holds_sentences(column: Factor) -> bool:
    """Tell whether a column's values are too many or too rare for categories, and many of them have several words."""
    positions = column.positions[column.positions >= 0]
    _, firsts, counts = np.unique(positions, return_index=True, return_counts=True)
    are_rare = len(counts) >= MIN_DISTINCT_SENTENCES and np.median(counts) <= 2
    if not (are_rare or len(counts) > MAX_CATEGORIES_OF_SINGLE_ROWS):
        return False
    # The sample goes by rows, since libraries list the values in any order.
    sample = positions[np.sort(firsts)[:: len(firsts) // SAMPLED_TEXTS + 1]]
    lengths = np.array([len(_WORD.findall(str(column.values[place]))) for place in sample])
    return bool((lengths >= MIN_SENTENCE_WORDS).mean() >= MIN_SENTENCE_SHARE)


def free_text_error(label: str, values: int, rows: int, example: Any) -> ValueError:
    return ValueError(
        f"{label} holds {values:,} different texts in {rows:,} rows, such as {str(example)[:60]!r}, so it is no "
        f"category. Drop it if it is an identifier, {DECLARE}. For sentences, use jboost.auto_fit, which learns "
        "from their words."
    )


def _sample(column: Factor) -> list[Any]:
    return column.values[:: len(column.values) // SAMPLED_VALUES + 1]
