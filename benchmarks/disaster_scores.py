"""Scores of a table of predictions against the corpus's labels, and the baselines' predictions.

A missing prediction counts as wrong, or as a probability of 0.5 in an AUC.
"""

import numpy as np
import pandas as pd
from disaster_corpus import AFFECTED_PATTERNS, contains_pattern
from disaster_folds import FOLD_COUNT, VALIDATION_EVENT, get_train_rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.svm import LinearSVC

from featurestore import clean_text
from mmsa_utils.annotation.textblob_labels import classify_with_textblob
from mmsa_utils.evaluation.uncertainty import compute_calibration_error
from mmsa_utils.prediction.relevance import is_on_topic

SENTIMENTS = ["negative", "neutral", "positive"]
NATURAL_HAZARDS = ["earthquake", "flood", "hurricane", "wildfire"]
SCORED_NEEDS = ("water", "food", "shelter")
MIN_GROUP_SIZE = 40
LABEL_BY_COLUMN = {
    "text_prediction": "text_label",
    "text_relevance": "relevant",
    "urgency": "urgent",
    "disaster_type": "hazard",
    "category": "category",
    "needs": "needs",
}
RANKED_LABELS = ("relevant", "urgent")
HEAD_BY_COLUMN = {"text_prediction": "prediction", "disaster_type": "text_type"}


def compute_macro_f1(y_true, y_pred):
    return f1_score(y_true, y_pred.fillna(""), labels=y_true.unique(), average="macro")


def compute_accuracy(y_true, y_pred):
    return (y_true == y_pred.fillna("")).mean()


def compute_auc(y_true, probabilities):
    if y_true.value_counts().reindex(["yes", "no"], fill_value=0).min() < 10:
        return np.nan
    return roc_auc_score(y_true == "yes", probabilities.fillna(0.5))


def compute_needs_f1(y_true, y_pred):
    y_pred = y_pred.fillna("")
    f1_scores = [
        f1_score(y_true.str.contains(need), y_pred.str.contains(need), zero_division=0)
        for need in SCORED_NEEDS
    ]
    return np.mean(f1_scores)


def compute_places_f1(y_true, y_pred):
    """Return the micro F1 of each post's set of place names, ignoring case."""

    def parse_names(cell):
        return set(cell.casefold().replace("_", " ").split(";")) - {"", "none"}

    expected = y_true.fillna("").map(parse_names).tolist()
    actual = y_pred.fillna("").map(parse_names).tolist()
    match_count = sum(map(len, map(set.intersection, expected, actual)))
    return 2 * match_count / max(sum(map(len, expected + actual)), 1)


def score_rows(head, metric, rows, label, y_pred):
    """Score all rows, and each event and language that has at least `MIN_GROUP_SIZE` of them."""

    def compute_percentage(subset):
        return round(100 * float(metric(subset[label], y_pred[subset.index].astype(object))), 1)

    result = {"head": head, "rows": len(rows), "all": compute_percentage(rows)}
    for key, column in (("events", "event"), ("languages", "language")):
        group_scores = {
            name: compute_percentage(subset)
            for name, subset in rows.groupby(column)
            if len(subset) >= MIN_GROUP_SIZE and name != "und"
        }
        group_scores = {name: score for name, score in group_scores.items() if not np.isnan(score)}
        result[key] = group_scores if len(group_scores) > 1 else {}
    return result


def score_sentiment(posts, predictions):
    rows = posts[posts["event"] == VALIDATION_EVENT]
    f1 = score_rows("prediction", compute_macro_f1, rows, "text_label", predictions["prediction"])
    f1["all"] = round(np.mean(list(f1["languages"].values())), 1)
    scores = {"sentiment, macro F1": f1}
    if "p_negative" in predictions:
        probabilities = predictions.loc[rows.index, [f"p_{name}" for name in SENTIMENTS]].dropna()
        y_true = pd.Index(SENTIMENTS).get_indexer(rows["text_label"][probabilities.index])
        scores["sentiment, calibration error"] = {
            "head": "prediction",
            "rows": len(probabilities),
            "all": round(100 * compute_calibration_error(probabilities.to_numpy(float), y_true), 1),
        }
    return scores


def select_person_labelled(posts, source, label):
    return posts[(posts["source"] == source) & (posts[f"{label}_origin"] == "person")]


def select_test_sets(posts):
    """Return (metric, rows, label column, prediction column) by the title of each score."""
    idrisi = select_person_labelled(posts, "IDRISI", "places")
    english = idrisi[idrisi["language"] == "en"]
    arabic = idrisi[idrisi["language"] == "ar"]
    urgency = english[english["category"].isin(["request", "aid", "warning", "damage"])]
    crisislex = select_person_labelled(posts, "CrisisLexT26", "relevant")
    hazards = select_person_labelled(posts, "CrisisLexT26", "hazard")
    hazards = hazards[hazards["hazard"].isin(NATURAL_HAZARDS)]
    messages = select_person_labelled(posts, "disaster_response_messages", "needs")
    haiti = messages[messages["event"] == "haiti_earthquake"]
    crisismmd = posts[posts["source"] == "CrisisMMD"]
    frozen = posts[posts["is_frozen"]]

    category = posts["source_category"]
    is_affected = category.isin(["Affected individuals", "affected_individuals_and_help"])
    names_casualty = contains_pattern(posts["text"], AFFECTED_PATTERNS["casualties"])
    is_casualty = (category == "injured_or_dead_people") | (is_affected & names_casualty)
    casualties = posts[is_casualty].assign(expected="negative")
    return {
        "casualties negative": (compute_accuracy, casualties, "expected", "text_prediction"),
        "model-labelled posts, macro F1": (compute_macro_f1, frozen, "frozen_label", "prediction"),
        "informative texts, AUC": (compute_auc, crisislex, "relevant", "text_relevance"),
        "informative images, AUC": (compute_auc, crisismmd, "image_relevant", "image_relevance"),
        "natural hazard, accuracy": (compute_accuracy, hazards, "hazard", "disaster_type"),
        "category, macro F1": (compute_macro_f1, english, "category", "category"),
        "urgency, AUC": (compute_auc, urgency, "urgent", "urgency"),
        "water, food and shelter, mean F1": (compute_needs_f1, messages, "needs", "needs"),
        "needs in Haiti's messages, mean F1": (compute_needs_f1, haiti, "needs", "needs"),
        "places in English, F1": (compute_places_f1, english, "places", "places"),
        "places in Arabic, F1": (compute_places_f1, arabic, "places", "places"),
    }


def score_predictions(posts, predictions):
    """Return every score for which `predictions` has the column, by its title."""
    scores = score_sentiment(posts, predictions)
    for title, (metric, rows, label, column) in select_test_sets(posts).items():
        if column in predictions:
            head = HEAD_BY_COLUMN.get(column, column)
            scores[title] = score_rows(head, metric, rows, label, predictions[column])
    if "relevance" in predictions:
        crisislex = select_person_labelled(posts, "CrisisLexT26", "relevant")
        y_pred = is_on_topic(predictions).map({True: "yes", False: "no"})
        for title, value in (("informative posts shown", "yes"), ("unrelated posts hidden", "no")):
            rows = crisislex[crisislex["relevant"] == value]
            scores[title] = score_rows("text_relevance", compute_accuracy, rows, "relevant", y_pred)
    return scores


def predict_with_svm(label, x_train, y_train, x_test):
    if label == "needs":
        need_columns = []
        for need in SCORED_NEEDS:
            has_need = LinearSVC(C=0.5).fit(x_train, y_train.str.contains(need)).predict(x_test)
            need_columns.append(np.where(has_need, need, ""))
        return [";".join(needs) for needs in zip(*need_columns, strict=True)]
    model = LinearSVC(C=0.3, tol=1e-2).fit(x_train, y_train)
    return model.decision_function(x_test) if label in RANKED_LABELS else model.predict(x_test)


def score_baselines(posts):
    """Score the majority class, TextBlob, and a TF-IDF SVM on the heads' labels and folds."""
    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), min_df=3, sublinear_tf=True, dtype=np.float32
    )
    matrix = vectorizer.fit_transform(posts["text"].fillna("").map(clean_text))
    tfidf = pd.DataFrame(None, posts.index, list(LABEL_BY_COLUMN), object)
    majority = tfidf.copy()
    for fold in range(FOLD_COUNT):
        train_rows = get_train_rows(posts, fold)
        is_test = (posts["test_fold"] == fold).to_numpy()
        for column, label in LABEL_BY_COLUMN.items():
            y_train = train_rows[label].dropna()
            x_train = matrix[y_train.index.to_numpy()]
            tfidf.loc[is_test, column] = predict_with_svm(label, x_train, y_train, matrix[is_test])
            majority.loc[is_test, column] = 0.5 if label in RANKED_LABELS else y_train.mode()[0]

    scored_texts = posts["text"][posts["is_test_only"] | posts["source_category"].notna()]
    sentiments = scored_texts.fillna("").map(classify_with_textblob).replace("", "neutral")
    textblob = pd.DataFrame({"text_prediction": sentiments}).reindex(posts.index)
    tables = {"majority class": majority, "TextBlob": textblob, "TF-IDF": tfidf}
    return {
        name: score_predictions(posts, table.assign(prediction=table["text_prediction"]))
        for name, table in tables.items()
    }
