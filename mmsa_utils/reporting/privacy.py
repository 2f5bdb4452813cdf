"""What a brief omits: contact details by default, and identifying places if it is anonymous."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd
import regex

from featurestore.posts.categories import SEPARATOR
from featurestore.posts.cleaning import clean_text, repair_text
from featurestore.posts.redaction import redact_text

MAX_TEXT_LENGTH = 2000
MIN_INDEPENDENT_POSTS = 5
_SHINGLE_LENGTH = 10
_MIN_COPY_OVERLAP = 0.3
_MAX_CONTACT_LENGTH = 320
_NON_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")
_MASKS = regex.compile(r"\[(?:phone|e-mail|profile)\]")
_CAPITALIZED_LAST_WORD = regex.compile(r"(?r)\b\p{Lu}[\p{L}\p{M}]*\.? $")


def prepare_texts(posts: pd.DataFrame, *, contacts: bool) -> pd.DataFrame:
    """Return `posts` with repaired texts of at most `MAX_TEXT_LENGTH` characters.

    Unless `contacts` is true, contact details are removed from `text`, `places` and `event`.
    """
    # Truncation comes last, because a part of a number or an address may not be recognized.
    length = MAX_TEXT_LENGTH + _MAX_CONTACT_LENGTH
    repaired = {text: repair_text(text[:length]) for text in posts["text"].unique()}
    texts = [repaired[text] for text in posts["text"]]
    if not contacts:
        redacted = {text: redact_text(text) for text in repaired.values()}
        places = [
            _redact_places(cell, text, redacted[text])
            for cell, text in zip(posts["places"], texts, strict=True)
        ]
        events = {event: redact_text(event) for event in posts["event"].unique()}
        posts = posts.assign(places=places, event=posts["event"].map(events))
        texts = [redacted[text] for text in texts]
    return posts.assign(text=[text[:MAX_TEXT_LENGTH] for text in texts])


def _redact_places(cell: str, text: str, redacted_text: str) -> str:
    """Remove the names that the places head took from inside a contact detail."""
    if text == redacted_text:
        return cell
    names = cell.split(SEPARATOR)
    return SEPARATOR.join(name for name in names if name in redacted_text or name not in text)


@dataclass(frozen=True)
class _Mention:
    """One post's mention of a place."""

    shingles: frozenset[str]
    numbers: frozenset[str]
    preceding_name: str
    """The capitalized word directly before the place, such as a given name before a surname."""

    @classmethod
    def from_text(cls, text: str, place: str) -> "_Mention":
        text = _MASKS.sub(" ", clean_text(text))
        prefix, *suffixes = regex.split(regex.escape(place), text, flags=regex.IGNORECASE)
        name = _CAPITALIZED_LAST_WORD.search(prefix) if suffixes else None
        letters = _NON_LETTERS.sub("", "".join([prefix, *suffixes]).casefold())
        offsets = range(len(letters) - _SHINGLE_LENGTH + 1)
        return cls(
            frozenset(letters[offset : offset + _SHINGLE_LENGTH] for offset in offsets),
            frozenset(regex.findall(r"\d+", text)),
            name[0].casefold() if name else "",
        )

    def is_dependent_on(self, other: "_Mention") -> bool:
        """Return whether both use the place in one longer name, or one rewords the other."""
        if self.preceding_name and self.preceding_name == other.preceding_name:
            return True
        if self.numbers - other.numbers and other.numbers - self.numbers:
            return False  # Bulletins from one template, such as gauge readings.
        shorter_count = min(len(self.shingles), len(other.shingles))
        return len(self.shingles & other.shingles) > _MIN_COPY_OVERLAP * shorter_count


def is_public_place(place: str, texts: Collection[str]) -> bool:
    """Decide whether an anonymous brief may name a place.

    An appeal for help is passed on with comments and in other words, which duplicate groups do not
    cover. Its street and surname would otherwise look like widely named places.

    Args:
        place: The name. One with a digit may be an address, and is never public.
        texts: One redacted text for each duplicate group that names the place.

    Returns:
        True if `MIN_INDEPENDENT_POSTS` of the texts are independent of each other.
    """
    if len(texts) < MIN_INDEPENDENT_POSTS or any(map(str.isdigit, place)):
        return False
    independent_mentions: list[_Mention] = []
    for text in texts:
        mention = _Mention.from_text(text, place)
        if not any(map(mention.is_dependent_on, independent_mentions)):
            independent_mentions.append(mention)
        if len(independent_mentions) == MIN_INDEPENDENT_POSTS:
            return True
    return False
