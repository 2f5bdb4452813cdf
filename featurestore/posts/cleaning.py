"""Text cleaning. The store keeps the raw text, and backbones receive the cleaned text."""

import html
import re
from functools import cache
from typing import Any

import ftfy

from featurestore.utils.arguments import build_type_error
from featurestore.utils.errors import ArgumentError

CLEANINGS = ("light", "paper", "paper_code")

# ASCII only, so that a match ends before any Chinese text or emoji that follows the URL.
URL_PATTERN = re.compile(
    r"(?:https?://|\bwww\.|\bpic\.twitter\.com/)[!-~]*…?", re.IGNORECASE | re.ASCII
)
# The dotted form is Bluesky's. The lookbehind excludes e-mail addresses.
_HANDLE = re.compile(r"(?:\bRT )?(?<!\w)@(?:[\w-]+(?:\.[\w-]+)*\.bsky\.social|\w+):?", re.ASCII)
_OVERSIZED_ENTITY = re.compile(r"&#[0-9]{100,};?")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@\w[\w-]*(?:\.[\w-]+)+")
_TOKEN = re.compile(r"\d+(?:[.,]\d+)+|\w+|,|\.+")
_HASHTAG = re.compile(r"#([a-z0-9_]+)\b")
_EXCLUDED_TOKENS = ("rt", "htt", "http", "https")
_CONTRACTIONS = {
    "can't": "can not",
    "won't": "will not",
    "let's": "let us",
    "n't": " not",
    "'re": " are",
    "'ll": " will",
    "'ve": " have",
    "'m": " am",
}
_CONTRACTION = re.compile(rf"({'|'.join(_CONTRACTIONS)})\b")


def clean_text(text: str, cleaning: str = "light") -> str:
    """Clean the text of one post, as extraction does before a text backbone reads it.

    Args:
        text: The raw text.
        cleaning: "light" repairs encoding errors and removes URLs and handles. "paper" also
            removes emoji, other non-ASCII characters, numbers and "#". "paper_code" follows the
            code of the paper's authors: it lowercases, expands contractions and splits hashtags.

    Returns:
        The cleaned text, with single spaces between words. It can be empty.

    Raises:
        ArgumentError: `cleaning` is unknown.
        ArgumentTypeError: `text` is not a string.
    """
    # Not `validate_types`, which would take longer than the cleaning of a short text.
    if not isinstance(text, str):
        raise build_type_error("text", text, "str")
    validate_cleaning(cleaning)
    text = _HANDLE.sub(" ", URL_PATTERN.sub(" ", repair_text(text)))
    if cleaning == "paper":
        text = "".join(map(_remove_non_ascii, text.replace("#", " ")))
        text = _NUMBER.sub(" ", text)
    words = _tokenize_like_paper_code(text) if cleaning == "paper_code" else text.split()
    return " ".join(words)


def remove_urls(text: str) -> str:
    """Return `text` without its URLs."""
    return URL_PATTERN.sub("", text)


def repair_text(text: str) -> str:
    """Undo double encoding, and decode HTML entities."""
    if text.isascii() and "&" not in text and text.replace("\n", "").isprintable():
        return text
    # ftfy does not decode the entities of a text that contains "<", as in "<3".
    return ftfy.fix_text(re.sub(r"&#?\w+;", lambda match: unescape_html(match[0]), text))


def unescape_html(markup: str) -> str:
    """Decode HTML entities, including numeric ones that are too long for `int` to parse."""
    return html.unescape(_OVERSIZED_ENTITY.sub("\ufffd", markup))


def validate_cleaning(cleaning: str) -> None:
    """Raise `ArgumentError` unless `cleaning` is in `CLEANINGS`."""
    if cleaning not in CLEANINGS:
        raise ArgumentError(
            f"`cleaning` must be 'light', 'paper' or 'paper_code', got {cleaning!r}."
        )


def _tokenize_like_paper_code(text: str) -> list[str]:
    """Return lowercase ASCII words, numbers, periods and commas. Hashtags are split into words."""
    text = _EMAIL.sub(" ", text.lower())
    text = _CONTRACTION.sub(lambda match: _CONTRACTIONS[match[0]], text)
    text = _HASHTAG.sub(lambda match: f" {' '.join(_load_segmenter().segment(match[1]))} ", text)
    tokens = ("." if token[0] == "." else token for token in _TOKEN.findall(text))
    return [
        token
        for token in tokens
        if token.isascii() and "_" not in token and token not in _EXCLUDED_TOKENS
    ]


@cache
def _load_segmenter() -> Any:
    from wordsegment import Segmenter

    segmenter = Segmenter()
    segmenter.load()
    return segmenter


def _remove_non_ascii(character: str) -> str:
    if character.isascii():
        return character
    # An emoji or a dash separates two words, but a removed letter does not.
    return "" if character.isalpha() else " "
