"""The public data sets behind the default model, as one table with a column for each head.

People's labels keep the origin `person`. What is inferred from them or from keywords is `weak`,
and what a language model labelled or wrote is `model`. Only people's labels are scored.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import read_posts

LABELS_DIRECTORY = Path(__file__).with_name("labels")
TARGETS = [
    "text_label",
    "image_label",
    "label",
    "relevant",
    "hazard",
    "category",
    "urgent",
    "needs",
    "places",
]
CREDITS = {
    "CrisisLexT26": "Olteanu, Vieweg and Castillo 2015; MIT",
    "IDRISI": "Suwaileh, Elsayed and Imran 2023; CC BY 4.0",
    "disaster_response_messages": "Munro 2012; CC BY 4.0",
    "xlmt_sentiment": "Barbieri, Espinosa Anke and Camacho-Collados 2022; its eight sets' terms",
    "MVSA_Single": "Niu, Zhu, Pang and El Saddik 2016; research use",
    "CrisisMMD": "Alam, Ofli and Imran 2018; CC BY-NC-SA 4.0",
    "flood_posts": "Mouzannar, Rizk and Awad 2018; academic use",
    "written": "written by a language model for this project; MIT",
}
_HAZARD_PATTERNS = {
    "earthquake": "earthquake",
    "flood": "flood",
    "hurricane": "hurricane|typhoon|storm",
    "wildfire": "wildfire",
    "explosion": "explosion|bombing|refinery",
    "crash": "crash",
    "collapse": "collapse",
    "shooting": "shooting",
    "other": "meteor|haze",
}
_CATEGORIES = {
    "casualties": ["injured_or_dead_people"],
    "missing": ["missing_or_found_people"],
    "displaced": ["displaced_people_and_evacuations"],
    "damage": [
        *("infrastructure_and_utility_damage", "infrastructure_and_utilities_damage"),
        *("Infrastructure and utilities", "vehicle_damage"),
    ],
    "request": ["requests_or_urgent_needs"],
    "warning": ["caution_and_advice", "Caution and advice"],
    "aid": ["rescue_volunteering_or_donation_effort", "Donations and volunteering"],
    "sympathy": ["Sympathy and support"],
    "other": ["Other Useful Information", "other_relevant_information", "not_humanitarian"],
    "affected": ["Affected individuals", "affected_individuals", "affected_individuals_and_help"],
}
CATEGORY_BY_SOURCE_CLASS = {
    name: category for category, names in _CATEGORIES.items() for name in names
}
SENTIMENT_BY_CATEGORY = dict.fromkeys(
    ("casualties", "missing", "displaced", "damage", "request"), "negative"
)
SENTIMENT_BY_CATEGORY |= {"aid": "positive"}
# These patterns split the coarse class "affected". The first match decides.
AFFECTED_PATTERNS = {
    "request": r"#rescueph|\btrapped|\bstranded|needs? (?:help|rescue)|pl(?:s|ease) help",
    "casualties": r"\b(?:dead|death|die[ds]?\b|kill|injur|bodies|fatalit|casualt|muert|mort[ieos]"
    r"|fallecid|herid|ferit|ferid|vittim|bless[ée])|погиб|пострада|قتل|مصرع|وفا[ةت]|جرح|[إا]صاب",
    "missing": r"missing|unaccounted|desaparecid|dispers[io]|disparu|مفقود",
    "displaced": r"evacu|évacu|displaced|homeless|sfollat|damnificad|[إا]خلاء",
}
_PLACES = (
    *("Philippines", "Manila", "Mindanao", "Cebu", "Colorado", "Texas", "California", "Florida"),
    *("Carolina", "Nebraska", "Puerto Rico", "Haiti", "Bahamas", "Mexico", "Costa Rica", "Ecuador"),
    *("Chile", "Brazil", "Canada", "Italy", "Spain", "Greece", "Turkey", "Russia", "Pakistan"),
    *("India", "Nepal", "Bangladesh", "Sri Lanka", "China", "Japan", "Indonesia", "Australia"),
    *("Queensland", "Kenya", "Nigeria", "Lebanon", "Kuwait", "Scotland", "New York", "Boston"),
)
_NEED_PATTERNS = {
    "water": r"(?:clean|drinking|bottled|no|need|needs|needed|and|&|,) water\b",
    "food": r"\bfood|\bmeals?\b|hungry|starv",
    "shelter": r"shelter|\btents?\b|\btarps?\b",
    "medical": r"medic|\bdoctors?\b|\bblood\b|first aid|insulin",
    "rescue": r"trapped|stranded|(?:need|needs|needing|please|pls|for) rescue",
}


def read_corpus(data):
    """Return a table for `extract`. `source_category` is each data set's original class."""
    parts = {
        "CrisisLexT26": _read_crisislex(data / "CrisisLexT26"),
        "IDRISI": _read_idrisi(data / "IDRISI"),
        "disaster_response_messages": _read_messages(data / "disaster_response_messages"),
        "xlmt_sentiment": _read_xlmt(data / "xlmt_sentiment"),
        "MVSA_Single": fill_labels(read_posts(data / "MVSA_Single"), relevant="no").assign(
            event="MVSA"
        ),
        "CrisisMMD": _read_crisismmd(data / "CrisisMMD"),
        "flood_posts": read_posts(data / "flood_posts").assign(event="flood_posts"),
        "written": _generate_written_posts(),
    }
    posts = pd.concat([part.assign(source=name) for name, part in parts.items()], ignore_index=True)
    posts = posts[posts["text"].fillna("").str.strip().ne("") | posts["image_path"].notna()]
    posts = posts.assign(
        image_index=posts["image_index"].fillna(-1).astype(int), id=posts["tweet_id"]
    )
    posts = _add_weak_labels(
        _add_model_labels(posts.drop_duplicates(["source", "id", "image_index"]))
    )
    posts["tweet_id"] = posts["source"] + "/" + posts["id"]
    columns = [
        "tweet_id",
        "image_index",
        "text",
        "image_path",
        "source",
        "event",
        "source_category",
        "language",
    ]
    return posts[[*columns, "image_relevant", *TARGETS, *(f"{name}_origin" for name in TARGETS)]]


def fill_labels(posts, origin="weak", **labels):
    """Return a copy in which `labels` fill the missing values of their columns."""
    posts = posts.copy()
    for name, values in labels.items():
        for column in (name, f"{name}_origin"):
            posts[column] = posts.get(column, pd.Series(None, posts.index)).astype(object)
        is_filled = posts[name].isna() & pd.Series(values, posts.index).notna()
        posts.loc[is_filled, name] = pd.Series(values, posts.index)[is_filled]
        posts.loc[is_filled, f"{name}_origin"] = origin
    return posts


def _find_first_match(texts, patterns):
    names = pd.Series(None, texts.index, object)
    for name, pattern in reversed(patterns.items()):
        names[contains_pattern(texts, pattern)] = name
    return names


def contains_pattern(texts, pattern):
    search = re.compile(pattern, re.IGNORECASE).search
    return texts.fillna("").map(lambda text: bool(search(text))).astype(bool)


def _add_event_labels(posts, informative):
    category = posts["source_category"].map(CATEGORY_BY_SOURCE_CLASS)
    posts = fill_labels(
        posts,
        "person",
        category=category.mask(category == "affected"),
        hazard=_find_first_match(posts["event"], _HAZARD_PATTERNS).where(informative),
    )
    return fill_labels(
        posts,
        category=_find_first_match(posts["text"], AFFECTED_PATTERNS).where(category == "affected"),
    )


def _read_crisislex(directory):
    names = ["tweet_id", "text", "by", "source_category", "informative"]
    posts = pd.concat(
        [
            pd.read_csv(file, header=0, names=names, dtype=str).assign(event=file.parent.name)
            for file in sorted(directory.glob("*/*-tweets_labeled.csv"))
        ],
        ignore_index=True,
    )
    relevant = posts["informative"].map({"Related and informative": "yes", "Not related": "no"})
    posts = _add_event_labels(fill_labels(posts, "person", relevant=relevant), relevant == "yes")
    return fill_labels(posts, relevant=posts["category"].map({"sympathy": "yes"}))


def _read_idrisi(directory):
    rows = [
        json.loads(line) | {"language": file.parent.name}
        for file in sorted(directory.glob("*/*.jsonl"))
        for line in file.read_text("utf-8").split("\n")
        if line
    ]
    posts = pd.DataFrame(rows).rename(columns={"category": "source_category"})
    places = posts.pop("places").map(
        lambda spans: ";".join(span["text"] for span in spans) or "none"
    )
    return fill_labels(
        _add_event_labels(fill_labels(posts, "person", places=places), posts["text"].notna()),
        relevant="yes",
    )


def _read_messages(directory):
    table = pd.read_csv(directory / "messages.csv", dtype={"id": str}).drop_duplicates("id")
    flags = table[["water", "food", "shelter"]].assign(
        medical=table["medical_help"] | table["medical_products"], rescue=table["search_and_rescue"]
    )
    posts = pd.DataFrame(
        {
            "tweet_id": table["id"],
            "text": table["message"],
            "event": table["event"],
            "language": "en",
        }
    )
    # The news lines name no event, so each of their official splits counts as one.
    posts["event"] = posts["event"].fillna("news, " + table["split"])
    needs = flags.apply(lambda row: ";".join(row.index[row == 1]) or "none", axis=1)
    posts = fill_labels(
        posts, "person", needs=needs, urgent=table["request"].map({1: "yes", 0: "no"})
    )
    is_request = table["request"].where(table["genre"] == "direct")
    # Without these rows, a request that names no hazard is assigned the most frequent one.
    names_no_hazard = is_request.mask(
        contains_pattern(posts["text"], "quake|flood|storm|hurric|cyclon|sandy|rain")
    )
    return fill_labels(
        posts,
        category=is_request.map({1: "request"}),
        relevant=is_request.map({1: "yes"}),
        hazard=names_no_hazard.map({1: "unclear"}),
    )


def _read_xlmt(directory):
    codes = {"german": "de", "portuguese": "pt", "spanish": "es"}
    rows = []
    for file in sorted(directory.glob("*/*_text.txt")):
        language = codes.get(file.parent.name, file.parent.name[:2])
        part = file.name.partition("_")[0]
        labels = file.with_name(f"{part}_labels.txt").read_text().split()
        for index, pair in enumerate(
            zip(file.read_text("utf-8").split("\n"), labels, strict=False)
        ):
            rows.append([f"{language}-{part}-{index}", *pair, f"xlmt, {part}", language])
    posts = pd.DataFrame(rows, columns=["tweet_id", "text", "code", "event", "language"])
    sentiments = posts["code"].map({"0": "negative", "1": "neutral", "2": "positive"})
    is_sampled = posts.index % 5 == 0  # All rows would outnumber the disaster posts.
    irrelevant = pd.Series("no", posts.index).where(is_sampled & (sentiments != "negative"))
    return fill_labels(
        fill_labels(posts, "person", text_label=sentiments),
        relevant=irrelevant,
        category=irrelevant.map({"no": "other"}),
    )


def _read_crisismmd(directory):
    posts = read_posts(directory).assign(event="srilanka_floods_2017")
    posts["source_category"] = posts["text_human"]
    posts["image_relevant"] = np.where(posts["image_info"] == "informative", "yes", "no")
    relevant = posts["text_info"].map({"informative": "yes", "not_informative": "no"})
    posts = _add_event_labels(fill_labels(posts, "person", relevant=relevant), relevant == "yes")
    return posts.assign(
        image_category=posts["image_human"]
        .map(CATEGORY_BY_SOURCE_CLASS)
        .replace("affected", "displaced")
    )


def _generate_written_posts():
    """Combine each model-written sentence with each hazard's name, and also keep it alone."""
    hazards = pd.read_csv(LABELS_DIRECTORY / "hazard-words.csv", index_col="hazard")
    rows = []
    for _, line in pd.read_csv(LABELS_DIRECTORY / "written-posts.csv").iterrows():
        for language, sentence in line[hazards.columns].dropna().items():
            labels = {"language": language, **line[["category", "text_label", "needs"]]}
            rows.append(labels | {"text": sentence, "hazard": None})
            for hazard, words in hazards[language].items():
                for word in words.split(";"):
                    text = (
                        f"{word.capitalize()}: {sentence}"
                        if len(rows) % 2
                        else f"{sentence} #{word}"
                    )
                    rows.append(labels | {"text": text, "hazard": hazard})
    # Place names correlate with hazards in real events, so pair every place with every hazard.
    english = [row for row in rows if row["language"] == "en" and row["hazard"]]
    for index, row in enumerate(english * 3):
        place = _PLACES[index * 7 % len(_PLACES)]
        text = (
            f"{row['text']} #{place.replace(' ', '')}"
            if index % 3 == 0
            else f"{place} {row['text']}"
        )
        rows.append(row | {"text": text, "category": None, "text_label": None})
    table = pd.DataFrame(rows).fillna({"needs": "none"})
    posts = table[["text", "language"]].assign(tweet_id=table.index.astype(str), event="written")
    # Every row has a hazard label. The other heads get a quarter of each sentence's variants.
    sampled = table.where(
        table["hazard"].isna() | ((table.index % 4 == 0) & table["category"].notna())
    )
    labels = {name: sampled[name] for name in ("category", "text_label", "needs")}
    return fill_labels(
        posts,
        "model",
        hazard=table["hazard"].fillna("unclear"),
        relevant="yes",
        **labels,
    )


def _add_model_labels(posts):
    for name in ("crisislex-sentiment.csv", "flood-sentiment.csv", "disaster-development.csv"):
        labels = pd.read_csv(LABELS_DIRECTORY / name, dtype=str).rename(
            columns={"data_set": "source", "tweet_id": "id"}
        )
        labels["image_index"] = pd.to_numeric(labels.get("image_index", -1))
        merged = posts[["source", "id", "image_index"]].merge(labels, "left").set_axis(posts.index)
        posts = fill_labels(posts, "model", **merged.filter(["text_label", "image_label"]))
    return posts


def _add_weak_labels(posts):
    category = posts["category"]
    is_request = category == "request"
    mentions = pd.DataFrame(
        {need: contains_pattern(posts["text"], words) for need, words in _NEED_PATTERNS.items()}
    )
    needs = mentions.dot(mentions.columns + ";").str.rstrip(";").replace("", "none")
    # The messages lack negative examples in which "water" means flood water.
    no_need = category.isin(["damage", "warning", "casualties", "sympathy", "other"]) & (
        needs == "none"
    )
    english = posts["language"] == "en"
    posts = fill_labels(
        posts, needs=needs.where((is_request & english) | (no_need & (posts.index % 4 == 0)))
    )
    urgent = is_request.map({True: "yes", False: "no"}).where(
        category.notna() & (category != "missing")
    )
    posts = fill_labels(posts, "person", urgent=urgent.where(posts["category_origin"] == "person"))
    # Half of the rows, so that people's sentiment labels remain the majority.
    sentiment = category.map(SENTIMENT_BY_CATEGORY).where(posts.index % 2 == 0)
    image_sentiment = posts["image_category"].map(SENTIMENT_BY_CATEGORY)
    posts = fill_labels(posts, urgent=urgent, text_label=sentiment, image_label=image_sentiment)
    # A text about aid is positive even with an image of the flood, so the text decides a conflict.
    label_pairs = posts["text_label"].fillna("") + posts["image_label"].fillna("")
    conflict = label_pairs.isin(["positivenegative", "negativepositive"])
    return fill_labels(posts, label=posts["text_label"].where(conflict))
