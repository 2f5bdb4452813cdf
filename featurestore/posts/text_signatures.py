"""The normalized form and the hashes of a text, by which `duplicates.py` compares posts."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex
import xxhash

from featurestore.posts.cleaning import clean_text
from featurestore.utils.hashing import hash_bytes

MIN_TRUNCATED_LENGTH = 25
"""Minimum length of a text with a trailing ellipsis that can match as a prefix."""
MIN_UNMARKED_LENGTH = 60
"""The same for a text without an ellipsis."""
# Exports and models are shared. Closer lengths would let a search recover a text step by step.
_ANCHOR_LENGTHS = (40, 70, 100)
_MAX_HASHED_LENGTH = 300
# XORed into a hash, so that one set can hold hashes with different meanings.
_FULL_KEY_TAG = 0x9E3779B97F4A7C15
_LAST_ANCHOR_TAG = 0xC2B2AE3D27D4EB4F

# Exports and models store fingerprints, so this pattern must not change.
_NOT_CONTENT = re.compile(r"^rt\b|[\s!-/:-@\[-`{-~…]")
_NOT_KEY = regex.compile(r"^rt\b|[\s\p{P}\p{C}\ufffd!-/:-@\[-`{-~]+")
# A retweet header whose handle `clean_text` does not recognize.
_OTHER_RETWEET_HEADER = re.compile(r"^RT [@＠](?!\w+:)[^\s:：]+[:：]", re.ASCII)
_ELLIPSIS = re.compile(r"(?:…|\.\.\.|⋯)[\s\"')\]]*$")
# Truncation inside a URL's scheme or an HTML entity leaves a fragment that the original lacks.
_FRAGMENT = re.compile(
    r"(?:(?<![a-z])(?:ht{0,2}|https?:?/?|w{1,3}|pic\.[a-z.]*|rt?)|&#?\w*) ?(?:…|\.\.\.)$"
)
# An ideograph carries about the information of three letters, so a key pads it to that length.
_IDEOGRAPH = regex.compile(r"\p{Han}")
_TAIL_LENGTH = 40


class TextSignature(NamedTuple):
    """What identifies a text. All fields are empty for a text without content."""

    fingerprint: str = ""
    """Equal for texts that differ only in case, links, handles, spaces and ASCII punctuation."""
    original: str = ""
    """The fingerprint of the longer text that this one is a prefix of, if that is known."""
    is_truncated: bool = False
    """Whether the text ends in an ellipsis."""
    anchors: tuple[int, ...] = ()
    """Hashes of the key's prefixes at fixed lengths, which replace the key in a saved file."""
    key: str = ""
    """The letters, digits and emoji in order. Empty if the signature was deserialized."""

    @classmethod
    def from_text(cls, text: str) -> "TextSignature":
        """Compute the signature of a raw text."""
        cleaned = clean_text(text).casefold()
        content = _NOT_CONTENT.sub("", cleaned)
        if not content:
            return cls()
        if header := _OTHER_RETWEET_HEADER.match(text):
            cleaned = clean_text(text[header.end() :]).casefold()
        # Cleaning removes an ellipsis that ends a URL, and exposes one that precedes a URL.
        is_truncated = any(_ELLIPSIS.search(form[-_TAIL_LENGTH:]) for form in (text, cleaned))
        if is_truncated:
            fragment = _FRAGMENT.search(cleaned, max(len(cleaned) - _TAIL_LENGTH, 0))
            cleaned = cleaned[: fragment.start()] if fragment else cleaned
        key = _normalize_key(cleaned)
        anchors = tuple(
            _hash_text(key[:length]) for length in _ANCHOR_LENGTHS if length <= len(key)
        )
        return cls(hash_bytes(content.encode()), "", is_truncated, anchors, key)

    @classmethod
    def deserialize(cls, serialized: str) -> "TextSignature":
        """Parse the output of `serialize`, or a bare fingerprint."""
        fingerprint, original, flag, *anchors = f"{serialized},,".split(",")
        return cls(fingerprint, original, flag == "1", tuple(int(a, 16) for a in anchors if a))

    def serialize(self) -> str:
        """Return every field but `key`, separated by commas."""
        anchors = (f"{anchor:x}" for anchor in self.anchors)
        fields = [self.fingerprint, self.original, "1" if self.is_truncated else "", *anchors]
        return ",".join(fields).rstrip(",")

    @property
    def can_be_prefix(self) -> bool:
        """Whether a longer text that starts with this one is its duplicate."""
        if self.is_truncated:
            return len(self.key) >= MIN_TRUNCATED_LENGTH
        # "house 1" is not a truncation of "house 12".
        return len(self.key) >= MIN_UNMARKED_LENGTH and not self.key[-1].isdigit()

    def iter_stored_hashes(self) -> Iterator[int]:
        """Yield the 64-bit hashes that represent this text in a reference set."""
        yield from self._iter_fingerprint_hashes()
        yield from self.anchors
        if self.can_be_prefix:
            yield _hash_text(self.key[:_MAX_HASHED_LENGTH]) ^ _FULL_KEY_TAG
        if self.is_truncated and self.anchors:
            yield self.anchors[-1] ^ _LAST_ANCHOR_TAG
            if not self.key:
                yield self.anchors[-1] ^ _FULL_KEY_TAG

    def iter_query_hashes(self) -> Iterator[int]:
        """Yield hashes of which a reference set has one if it holds a duplicate of this text."""
        yield from self._iter_fingerprint_hashes()
        if self.is_truncated:
            yield from self.anchors[-1:]
        for length in range(MIN_TRUNCATED_LENGTH, min(len(self.key), _MAX_HASHED_LENGTH) + 1):
            yield _hash_text(self.key[:length]) ^ _FULL_KEY_TAG
        if not self.key:
            yield from (anchor ^ _LAST_ANCHOR_TAG for anchor in self.anchors)

    def _iter_fingerprint_hashes(self) -> Iterator[int]:
        return (int(value[:16], 16) for value in (self.fingerprint, self.original) if value)


def _normalize_key(cleaned: str) -> str:
    if cleaned.isascii():
        return _NOT_CONTENT.sub("", cleaned)
    # Decomposition keeps a prefix a prefix where truncation separates a letter from its accent.
    key = _NOT_KEY.sub("", unicodedata.normalize("NFKD", cleaned))
    return _IDEOGRAPH.sub(r"\g<0>  ", key)


def _hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
