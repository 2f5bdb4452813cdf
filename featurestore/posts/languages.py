"""Language identification. Several backbones, TextBlob and the paper's cleaning need English."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, NamedTuple

from featurestore.posts.cleaning import clean_text
from featurestore.utils.errors import ArgumentError

ENGLISH = "en"
UNDETERMINED = "und"
NON_ENGLISH_THRESHOLD = 0.1
"""The fraction from which a data set counts as multilingual. MVSA-Single, in English, has 0.04."""
_NON_LINGUISTIC = "zxx"
_FIRST_NON_LATIN_LETTER = "\u0370"
_MAX_TEXT_LENGTH = 1000
_MAX_RANKED_LANGUAGES = 12
_MIN_LETTER_COUNT = 15
_MIN_CANDIDATE_PROBABILITY = 0.03
# Short texts in a widely used language are often misclassified as a closely related one.
_RELATED_LANGUAGES = {
    "en": ("pcm", "sco"),
    "ar": ("arz", "ary"),
    "zh": ("wuu", "yue"),
    "no": ("nn",),
    "he": ("hbo",),
    "el": ("grc",),
    "it": ("vec", "lij"),
    "es": ("an", "ext"),
    "ht": ("gcf", "gcr"),
    "hr": ("bs",),
}
_CANONICAL_LANGUAGE = {
    code: language for language, codes in _RELATED_LANGUAGES.items() for code in codes
}


class LanguagePrediction(NamedTuple):
    """The predicted language of one text."""

    language: str
    """An ISO 639 code, or "" if the confidence is too low."""
    candidates: frozenset[str]
    """The plausible languages. Empty if no language can be excluded."""

    def is_unsupported(self, supported_languages: Collection[str]) -> bool:
        """Return whether the text is known to be in none of `supported_languages`."""
        return bool(self.candidates) and self.candidates.isdisjoint(supported_languages)


def predict_language(text: str) -> LanguagePrediction:
    """Predict the language of a raw text."""
    # A hashtag is a concatenation of words, which the classifier cannot identify.
    text = re.sub(r"#[!-~]+", " ", clean_text(text[:_MAX_TEXT_LENGTH])).strip()
    letters = [character for character in text if character.isalpha()]
    if not letters:
        return LanguagePrediction("", frozenset())
    probabilities = _compute_probabilities(text)
    [(language, confidence)] = probabilities.most_common(1)
    if language == _NON_LINGUISTIC:
        return LanguagePrediction("", frozenset())
    latin_count = sum(letter < _FIRST_NON_LATIN_LETTER for letter in letters)
    if 2 * latin_count < len(letters):
        return LanguagePrediction(language, frozenset([language]))

    # Proper nouns make a short English text look non-English, so they are not counted.
    letter_count = sum(
        len(word) for word in text.split() if word[0].isalpha() and not word.istitle()
    )
    has_min_length = letter_count >= _MIN_LETTER_COUNT
    is_confident = language == ENGLISH or confidence > (0.5 if has_min_length else 0.9)
    candidates: frozenset[str] = frozenset()
    if has_min_length and confidence > 0.3:
        candidates = frozenset(
            code
            for code, probability in probabilities.items()
            if probability > _MIN_CANDIDATE_PROBABILITY
        )
    return LanguagePrediction(language if is_confident else "", candidates)


def detect_language(text: str) -> str:
    """Return the ISO 639 code of a raw text, or "und" if the confidence is too low."""
    return predict_language(text).language or UNDETERMINED


def is_non_english(language: str) -> bool:
    """Return whether a code from `detect_language` is a determined language other than English."""
    return language not in (ENGLISH, UNDETERMINED)


def compute_non_english_fraction(texts: Iterable[str]) -> float:
    """Return the fraction of the non-empty `texts` that are not in English."""
    return _compute_fraction([is_non_english(detect_language(text)) for text in texts if text])


def validate_paper_cleaning(texts: Iterable[str]) -> None:
    """Raise `ArgumentError` if the paper's cleaning would corrupt many non-English `texts`."""
    fraction = _compute_fraction([_requires_non_ascii_letters(text) for text in texts if text])
    if fraction >= NON_ENGLISH_THRESHOLD:
        raise ArgumentError(
            f"The paper's cleaning removes all non-ASCII letters, and would corrupt {fraction:.0%} "
            'of the texts, which are not in English. Pass `cleaning="light"`.'
        )


def _compute_probabilities(text: str) -> Counter[str]:
    """Return the probability of each likely language, with related languages summed."""
    probabilities = Counter[str]()
    for code, probability in _load_classifier().rank(text.lower())[:_MAX_RANKED_LANGUAGES]:
        probabilities[_CANONICAL_LANGUAGE.get(code, code)] += probability
    return probabilities


def _requires_non_ascii_letters(text: str) -> bool:
    has_non_ascii = any(letter.isalpha() and not letter.isascii() for letter in clean_text(text))
    return has_non_ascii and is_non_english(detect_language(text))


def _compute_fraction(flags: list[bool]) -> float:
    return sum(flags) / max(len(flags), 1)


@cache
def _load_classifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
