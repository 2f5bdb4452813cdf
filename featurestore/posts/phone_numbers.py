"""Detection of phone numbers in free text, in any script's digits and any national format.

A post's country is unknown, and nearly every sequence of 7 to 15 digits is a valid number in some
numbering plan. Every such sequence is therefore a phone number unless it is recognizably a date,
a time, a coordinate, a sum of money or a count.
"""

import unicodedata
from collections.abc import Iterator

import regex

_MIN_DIGITS = 7
_MIN_DIGITS_AFTER_KEYWORD = 6
_MAX_DIGITS = 17  # ITU-T E.164's 15, after the international prefix 00
_MAX_UNEXPLAINED_DIGITS = 3
_CONTEXT_LENGTH = 24
_PLACEHOLDER = "\0"
_ZERO_WIDTH = "\u200b"
_HAN_DIGITS = "〇零一二三四五六七八九"
# Look-alikes that neither NFKC nor the category Pd maps: Arabic separators, the minus sign, the
# katakana length mark, the middle dot, and the two code points that turn a digit into an emoji.
_PUNCTUATION = {"\u066b": ".", "\u066c": ",", "\u2212": "-", "\u30fc": "-", "\u00b7": "-"}
_PUNCTUATION |= {"\ufe0f": _ZERO_WIDTH, "\u20e3": _ZERO_WIDTH}

_YEAR = r"(?:1[3-9]|2[05])\d\d"  # also Hijri, Persian, Nepali and Thai years
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_MONTH = r"(?:1[0-2]|0?[1-9])"
_DATE = "|".join(
    rf"(?:{_DAY}{separator}{_MONTH}|{_MONTH}{separator}{_DAY}){separator}{_YEAR}"
    rf"|{_YEAR}{separator}{_MONTH}{separator}{_DAY}"
    for separator in (" ?- ?", " ?/ ?", r" ?\. ?", "_")
)
_DEGREES = r"[+-]?(?:1[0-7]\d|0?\d?\d)\.\d+"
_AMOUNT = (
    r"(?:[1-9]\d{0,2}(?:(?:,\d\d){0,4}(?:,\d{3}){1,4}|(?:\.\d{3}){1,4}|(?: \d{3}){1,4})"
    r"|[1-9]\d*)(?:[.,]\d\d?)?"
)
# Only a range of round amounts: 555-1234 is a phone number.
_AMOUNT_RANGE = rf"(?:{_AMOUNT}(?<=00) ?- ?)?{_AMOUNT}"
_CURRENCY = (
    r"\p{Sc}|[円元원]|(?<!\p{L})(?:usd|eur|gbp|chf|cad|aud|nzd|jpy|cny|rmb|krw|inr|npr|pkr|lkr|bdt|php"
    r"|idr|vnd|thb|myr|brl|mxn|clp|ngn|zar|kes|f?cfa|aed|sar|egp|rub|uah|r[sp]|tk|tl|[kt]sh"
    r"|(?:euro|dollar|d[oó]lare|peso|rupee|pound|franc|gourde|shilling)s?|rupiah|reais|lira|naira"
    r"|taka|yen|yuan|руб\p{L}*|грн|ريال|دينار|جنيه|درهم|دولار|ليرة|تومان|रुपये|रुपैयाँ|रु|টাকা)"
    r"(?![\p{L}\p{M}])"
)
_UNIT = (
    r"%|[人名]|(?:people|persons|residents|families|households|children|deaths|dead|cases|victims"
    r"|evacuees|refugees|homes|houses|customers|meals|acres|hectares|tons|tonnes|lit(?:re|er)s|km"
    r"|kg|personas|personnes|pessoas|persone|menschen|damnificados|orang|jiwa|kişi|человек|شخص"
    r"|लोग|जना)(?![\p{L}\p{M}])"
)
# Values that are identified by their format or unit, whatever digits stand next to them.
_NON_PHONE = regex.compile(
    rf"(?<![\d+]|\d[-./])(?:{_DAY}-)?(?:{_DATE})(?:-(?:{_DATE}))?(?![-./]?\d)"
    r"|(?<!\d)(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?!\d)"  # time
    r"|(?<![\d/])24/7(?![\d/])"
    rf"|(?<![\d.]){_DEGREES}[,;/ ] *{_DEGREES}(?<=\.\d{{3,}})(?!\.?\d)"
    rf"|(?<!\d ?)(?:{_CURRENCY})\.? ?{_AMOUNT_RANGE}(?![-.]?\d)"
    rf"|(?<![\d+]|[\d)][-./ ]){_AMOUNT_RANGE} ?(?:(?:{_CURRENCY})(?!\.? ?\d)|{_UNIT})",
    regex.IGNORECASE,
)
_DIGIT_SEQUENCE = regex.compile(rf"\(?(?:\+ ?)?\(?\d(?:[-./ ()_{_ZERO_WIDTH}]{{0,3}}\d){{5,}}")
_LOCAL_NUMBER = regex.compile(r"\d{3} \d{4}")
# Values that may also be a part of a phone number, so they count only where they fill a sequence.
_QUANTITY = "|".join(
    (
        r"(?:1[489]|20)\d\d",  # year
        r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])",  # YYYYMMDD
        rf"{_DAY}(?P<separator>[-./]){_DAY}(?P=separator)\d\d",  # date with a two-digit year
        r"(?:1[0-7]\d|[1-9]?\d)\.\d+|[1-9]\d*\.\d{1,3}",  # one coordinate, or a decimal
        r"[1-9]\d?(?:\.\d{3}){2,}|[1-9]\d\d(?:\.\d{3})*\.000",  # thousands separated by dots
        r"[1-9]\d*000",  # round number
        r"(?<=,)\d{3}|\d{1,3}(?=,\d{3}(?!\d))",  # the ends of 30,000-40,000
    )
)
_RANGE_BOUND = rf"(?:{_QUANTITY}|[1-9]\d?00)"
_QUANTITIES = regex.compile(
    rf"(?<![^ (,])(?:[1-9](?: \d{{3}}){{2}}|[1-9]\d{{0,2}}(?: \d{{3}}){{0,3}} 000"
    rf"|{_RANGE_BOUND} ?[-/] ?{_RANGE_BOUND}|-?(?:{_QUANTITY}))(?=\.?(?:[ ),]|$))"
)
_KEYWORD = regex.compile(
    r"(?:(?<!\p{L})(?:t[eé]l|tel[eé][fp]\p{L}*|telf?s?|telp|tlf|(?:cell)?phone|cell?|mobile?|fax"
    r"|call|contact\p{L}?|hotline|whats ?app|viber|llam\p{L}+|appel\p{L}+|chiam\p{L}+|hubungi"
    r"|тел\p{L}*)|هاتف|اتصال|جوال|تماس|फोन|फ़ोन|ফোন|电话|電話|전화|โทร|[☎📞📱])[^\p{L}\d]{0,4}$",
    regex.IGNORECASE,
)


class _NormalizationTable(dict[int, str]):
    """Table for `str.translate` that maps digits and separators to ASCII and keeps offsets."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        category = unicodedata.category(character)
        compatible = unicodedata.normalize("NFKC", character)
        if unicodedata.digit(character, None) is not None or character in _HAN_DIGITS:
            normalized = str(int(unicodedata.numeric(character)))
        elif compatible in tuple("+-./,:() "):
            normalized = compatible
        else:
            by_category = {"Pd": "-", "Cf": _ZERO_WIDTH}.get(category, character)
            normalized = _PUNCTUATION.get(character, by_category)
        self[code_point] = normalized
        return normalized


_NORMALIZATION_TABLE = _NormalizationTable()


def find_phone_numbers(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each phone number in `text`.

    Numbers that only a space, a slash or a dash separates form one span.
    """
    normalized = text.translate(_NORMALIZATION_TABLE)
    if not _DIGIT_SEQUENCE.search(normalized):
        return
    normalized = _NON_PHONE.sub(lambda match: _PLACEHOLDER * len(match[0]), normalized)
    for match in _DIGIT_SEQUENCE.finditer(normalized):
        start, end = match.span()
        if match[0].startswith("(") and ")" not in match[0]:
            start += 1
        if _is_phone_number(normalized, start, end):
            yield start, end


def _is_phone_number(text: str, start: int, end: int) -> bool:
    sequence = text[start:end]
    digit_count = _count_digits(sequence)
    if sequence.isdigit() and digit_count > _MAX_DIGITS:
        return False
    if _KEYWORD.search(text[max(start - _CONTEXT_LENGTH, 0) : start]):
        return digit_count >= _MIN_DIGITS_AFTER_KEYWORD
    if digit_count < _MIN_DIGITS:
        return False
    if _LOCAL_NUMBER.fullmatch(sequence):  # even where its second part looks like a year
        return True
    # A comma ends a sequence, but may be the thousands separator of its first or last value.
    prefix = "," if regex.fullmatch(r"\d,", text[max(start - 2, 0) : start]) else ""
    suffix = regex.match(r",\d{3}(?!\d)|", text[end : end + 5])[0]
    remainder = _QUANTITIES.sub("", prefix + sequence + suffix).removesuffix(suffix)
    has_dialing_prefix = remainder.lstrip("(").startswith(("+", "0"))
    return has_dialing_prefix or _count_digits(remainder) > _MAX_UNEXPLAINED_DIGITS


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))
