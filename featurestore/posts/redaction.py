"""Redaction of contact details from post texts that are displayed or collected.

Backbones never receive redacted text: `cleaning.clean_text` defines their input.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import regex

from featurestore.posts.cleaning import URL_PATTERN
from featurestore.posts.phone_numbers import find_phone_numbers
from featurestore.posts.schema import get_strings
from featurestore.utils.arguments import build_type_error, validate_types

HANDLE_MASK = "@user"
EMAIL_MASK = "[e-mail]"
PHONE_MASK = "[phone]"
PROFILE_MASK = "[profile]"
_POST_TEXT_COLUMNS = ("text", "places")

# In scripts without spaces, the sentence continues directly after a Latin handle or address.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--[{_UNSPACED}\ufe0f]]"
_AT_SIGN = "[@\uff20]"
_DOMAIN = rf"{_WORD}[{_WORD}\-]*(?:(?:\.| ?[(\[]dot[)\]] ?)[{_WORD}\-]+)+"
_MAIL_PROVIDER = r"(?i:gmail|yahoo|hotmail|outlook|icloud)(?:(?: ?\. ?| dot )com?\b|\.[a-z]+)"
_EMAIL_SUFFIX = (
    rf"(?:{_AT_SIGN}| ?[(\[](?i:at)[)\]] ?)(?=[\d.\-]*\p{{L}}){_DOMAIN}"
    rf"|(?: ?{_AT_SIGN} ?| at ){_MAIL_PROVIDER}(?:\.[a-z]{{2}}\b)?"
    rf"|(?<!\bRT){_AT_SIGN}(?:gmail|yahoo|hotmail|{_WORD}+(?=\.? ?(?:…|\.\.\.)\s*$))"  # truncated
)
_EMAIL = rf"(?<![{_WORD}@\uff20]){_WORD}[{_WORD}.+%'\-]{{0,63}}(?:{_EMAIL_SUFFIX})"
# "@" before a bare number means "at", as in "@5pm" and a map's "@14.59,120.98".
_HANDLE = (
    rf"{_AT_SIGN}(?!\d+(?:[.:\-]\d+)*(?i:[ap]m)?(?!{_WORD}))"
    rf"(?:{_WORD}+(?:[.@\-]{_WORD}+)*|[{_UNSPACED}][\w\-]{{0,29}})"
)
_REDDIT_HANDLE = r"(?<![\w/])/?u/[\w\-]{3,}"
_PROFILE_PATH = (
    r"(?<=(?<![\w\-]|pic\.)(?i:(?:twitter|x|instagram|facebook|fb|whatsapp)\.com|bsky\.app/profile"
    r"|reddit\.com/u(?:ser)?|linkedin\.com/in|(?:t|m|wa|fb|paypal)\.me)/)"
    r"(?a:[\w/.?=&%#@+:!\-]*[\w/])"
)
# A pattern runs only on the texts that match its prefilter, which is many times faster.
_PATTERNS = [
    (re.compile(prefilter), regex.compile(pattern, regex.VERSION1), mask)
    for prefilter, pattern, mask in (
        (r"(?i)\.(?:com|me|app)/", _PROFILE_PATH, PROFILE_MASK),
        (
            rf"(?i)\S{_AT_SIGN}|{_AT_SIGN} |[(\[]at[)\]]|mail|yahoo|outlook|icloud",
            _EMAIL,
            EMAIL_MASK,
        ),
        (_AT_SIGN, _HANDLE, HANDLE_MASK),
        ("u/", _REDDIT_HANDLE, HANDLE_MASK),
    )
]
# `clean_text` removes only the first part of @name.example.org.
_HANDLE_REMAINDER = regex.compile(r"(?<!\S)\.\p{L}[\w.\-]*")


class _Span(NamedTuple):
    start: int
    end: int
    mask: str


def redact_text(text: str) -> str:
    """Replace the handles, e-mail addresses, phone numbers and profile links in a text.

    Coordinates, sums of money, dates, times, years and recognizable counts are kept. Names and
    street addresses are not detected.

    Args:
        text: Text of one post, in any language.

    Returns:
        The text with `@user`, `[e-mail]`, `[phone]` or `[profile]` for each contact detail.

    Raises:
        ArgumentTypeError: `text` is not a string.
    """
    # Not `validate_types`, which would take longer than the redaction of a short text.
    if not isinstance(text, str):
        raise build_type_error("text", text, "str")
    return _apply_masks([text], _find_contacts(text))[0]


def redact_segments(segments: Sequence[str]) -> list[str]:
    """Redact a cleaned text that is split into segments, such as the words of an explanation.

    Args:
        segments: Strings whose concatenation is the output of `clean_text`, spaces included.

    Returns:
        One string per segment. A contact detail's mask is in the segment where it starts, and
        its characters are removed from the following segments.
    """
    text = "".join(segments)
    remainders = _find_spans(_HANDLE_REMAINDER, text, HANDLE_MASK)
    return _apply_masks(segments, remainders + _find_contacts(_blank_spans(text, remainders)))


@validate_types
def redact_posts(posts: pd.DataFrame) -> pd.DataFrame:
    """Redact a table of posts or predictions for display.

    Args:
        posts: Any table. Its `text` and `places` columns are redacted where it has them.

    Returns:
        A copy of `posts`. Missing values stay missing.

    Raises:
        ArgumentTypeError: `posts` is not a DataFrame.
    """
    redacted = {
        column: posts[column].map(lambda cell: redact_text(str(cell)), na_action="ignore")
        for column in _POST_TEXT_COLUMNS
        if column in posts
    }
    return posts.assign(**redacted)


def get_sensitive_mask(posts: pd.DataFrame) -> np.ndarray:
    """Return a boolean array that is true for each row whose `sensitive` column is set."""
    flags = (str(cell).strip().lower() for cell in get_strings(posts, "sensitive"))
    return np.array([flag in ("yes", "true", "1", "1.0") for flag in flags], dtype=bool)


def _find_contacts(text: str) -> list[_Span]:
    """Return disjoint spans. Each pattern searches what the previous ones did not match."""
    contacts: list[_Span] = []
    for prefilter, pattern, mask in _PATTERNS:
        if prefilter.search(text):
            spans = _find_spans(pattern, text, mask)
            contacts += spans
            text = _blank_spans(text, spans)
    # The digits in a URL identify a page.
    text = URL_PATTERN.sub(lambda match: "\0" * len(match[0]), text)
    return contacts + [_Span(start, end, PHONE_MASK) for start, end in find_phone_numbers(text)]


def _find_spans(pattern: "regex.Pattern[str]", text: str, mask: str) -> list[_Span]:
    return [_Span(match.start(), match.end(), mask) for match in pattern.finditer(text)]


def _blank_spans(text: str, spans: list[_Span]) -> str:
    blanks = [span._replace(mask="\0" * (span.end - span.start)) for span in spans]
    return _apply_masks([text], blanks)[0]


def _apply_masks(segments: Sequence[str], spans: list[_Span]) -> list[str]:
    if not spans:
        return list(segments)
    characters = list("".join(segments))
    for start, end, mask in spans:
        characters[start:end] = [mask, *[""] * (end - start - 1)]
    offsets = accumulate(map(len, segments), initial=0)
    return ["".join(characters[start:end]) for start, end in pairwise(offsets)]
