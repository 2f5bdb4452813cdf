"""The label ledger: a table of label records, and the label columns that are derived from it.

A record has these fields, whose names and values are part of the store format:

- `tweet_id`, `image_index`, `target`: the row and the label column.
- `value`: the label, or "" for a withdrawal.
- `content`: the hash of the text or image that was labeled.
- `who`: the annotator.
- `how`: the method: "source", "blind", "assisted" or "machine".
- `origin`: "person", "assisted" or the name of a model.
- `time`: a `format_timestamp` string, or "" before the record is added to a ledger.

No function here reads a store, and no result depends on the order of the records.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.posts.categories import normalize_category
from featurestore.posts.schema import (
    ASSISTED,
    KEY_COLUMNS,
    NO_IMAGE,
    PERSON,
    get_origin_column,
    get_strings,
)

RECORD_FIELDS = [*KEY_COLUMNS, "target", "value", "content", "who", "how", "origin", "time"]
SOURCE_METHOD = "source"
BLIND_METHOD = "blind"
MACHINE_METHOD = "machine"
SOURCE_ANNOTATOR = "the source"
"""One name for all sources, so that a source that is moved and corrected replaces its labels."""
WITHDRAWN_ORIGIN = "withdrawn"
"""The origin of the records that withdraw a whole file. Adding the file again reverts them."""
EXPORTED_ANNOTATOR_PREFIX = "exported labeller "
LABEL_ADDED_COLUMN = "label_added"
"""Marks a pooled label that was added to the store, and outranks a text or an image label."""
TIED = "tie"
"""The value of `LABEL_ADDED_COLUMN` where the human votes on the pooled label are tied."""
_HUMAN_ORIGINS = [PERSON, ASSISTED]
# A later record replaces an earlier one that is equal in these fields.
_RECORD_KEY = [*KEY_COLUMNS, "target", "content", "who"]
_VOTE_KEY = ["row", "target", "who"]


def create_empty_ledger() -> pd.DataFrame:
    """Return a ledger without records."""
    return pd.DataFrame(columns=RECORD_FIELDS, dtype=object).astype({"image_index": "int64"})


def get_short_annotator_name(path: Path) -> str:
    """Return the directory and stem of a label file, which a store extends to a longer path."""
    return f"{path.parent.name}/{path.stem}".lstrip("/")


def format_timestamp(time: pd.Timestamp) -> str:
    """Format a UTC time with a fixed width, so that the strings sort chronologically."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def get_content_hashes(posts: pd.DataFrame, target: str) -> np.ndarray:
    """Return each row's hash of the content that `target` labels: its text, its image or both."""
    text_hashes = get_strings(posts, "text_hash")
    image_hashes = get_strings(posts, "image_hash")
    if target.startswith("text_"):
        return text_hashes
    if target.startswith("image_"):
        return image_hashes
    pairs = zip(text_hashes, image_hashes, strict=True)
    return np.array([f"{text[:16]}+{image[:16]}" for text, image in pairs], object)


def create_records(posts: pd.DataFrame, targets: list[str], *, added: bool = False) -> pd.DataFrame:
    """Return a record for each label in `posts`, and a withdrawal for each blank with a time.

    Args:
        posts: Rows with label columns and content hashes.
        targets: The label columns.
        added: The labels are from a label file, with the annotator in the column `labeller`.
            Otherwise they are the source's.
    """
    tables = [create_empty_ledger()]
    for target in targets:
        values = get_strings(posts, target)
        origins = get_strings(posts, get_origin_column(target))
        is_label = {value: bool(normalize_category(value)) for value in set(values)}
        table = posts[KEY_COLUMNS].assign(
            target=target,
            value=[value.strip() if is_label[value] else "" for value in values],
            content=get_content_hashes(posts, target),
            who=get_strings(posts, "labeller") if added else SOURCE_ANNOTATOR,
            origin=[origin.strip().lower() or PERSON for origin in origins],
            time=get_strings(posts, f"{target}_time") if added else "",
        )
        table = table[(table["value"] != "") | (table["time"] != "")].astype({"who": object})
        methods = table["origin"].map({PERSON: BLIND_METHOD, ASSISTED: ASSISTED})
        methods = methods.fillna(MACHINE_METHOD)
        # A model is a separate annotator, so its label cannot replace a person's in the same file.
        model_names = table["who"] + " (" + table["origin"].astype(object) + ")"
        table["who"] = table["who"].where(methods != MACHINE_METHOD, model_names)
        tables.append(table.assign(how=methods if added else SOURCE_METHOD))
    return _concat_records(tables)


def add_records(ledger: pd.DataFrame, records: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Return `ledger` with the `records` of one file.

    A record without a time gets the current one, or is skipped if it equals its annotator's latest
    vote on the row of `posts`.
    """
    records = _clear_stale_times(records, ledger)
    timed = records[records["time"] != ""]
    untimed = records[records["time"] == ""]
    if len(untimed):
        pairs = _match_rows(untimed, posts).merge(
            get_latest_votes(ledger, posts), "left", on=_VOTE_KEY, suffixes=("", "_latest")
        )
        is_changed = pairs["value"] != pairs["value_latest"].fillna("")
        is_changed |= (pairs["origin"] != pairs["origin_latest"]) & (pairs["value"] != "")
        untimed = untimed.loc[pairs["record"][is_changed].unique()]
    if untimed.empty and timed.empty:
        return ledger
    return merge_ledgers(ledger, timed, untimed.assign(time=_get_next_timestamp(ledger)))


def withdraw_records(
    ledger: pd.DataFrame, records: pd.DataFrame, kept_records: pd.DataFrame
) -> pd.DataFrame:
    """Return `ledger` with a withdrawal of each label in `records` that `kept_records` lack.

    A label is kept if its annotator gives any value for the same row, target and content.
    """
    latest = _keep_latest(records, _RECORD_KEY)
    latest = latest[latest["value"] != ""]
    is_duplicate = pd.concat([kept_records, latest]).duplicated(_RECORD_KEY).to_numpy()
    is_kept = is_duplicate[len(kept_records) :]
    if is_kept.all():
        return ledger
    withdrawals = latest[~is_kept].assign(value="", time=_get_next_timestamp(ledger))
    return merge_ledgers(ledger, withdrawals)


def merge_ledgers(*ledgers: pd.DataFrame) -> pd.DataFrame:
    """Return the union of the records of `ledgers`."""
    ledger = _concat_records(list(ledgers))
    # An export has the same records under anonymized annotators, and they must not vote twice.
    is_anonymized = ledger["who"].str.startswith(EXPORTED_ANNOTATOR_PREFIX).to_numpy(bool)
    anonymized_last = ledger.iloc[np.argsort(is_anonymized, kind="stable")]
    other_fields = [field for field in RECORD_FIELDS if field != "who"]
    is_copy = anonymized_last.duplicated(other_fields).sort_index()
    return ledger[~(ledger.duplicated() | (is_copy & is_anonymized))].reset_index(drop=True)


def get_latest_votes(ledger: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Return each annotator's latest label or withdrawal for each `row` of `posts` and target."""
    votes = _match_rows(ledger, posts).sort_values(["time", "value", "origin"], kind="stable")
    return votes.drop_duplicates(_VOTE_KEY, keep="last")


def find_outdated_records(ledger: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Return the labels whose content has changed, and that their annotator has not renewed."""
    latest = _keep_latest(ledger, [*KEY_COLUMNS, "target", "who"])
    is_matched = latest.index.isin(_match_rows(latest, posts)["record"])
    outdated = latest[(latest["value"] != "") & ~is_matched]
    return outdated[outdated["tweet_id"].isin(posts["tweet_id"])]


def format_outdated_message(records: pd.DataFrame) -> str:
    """Return the warning for the `records` that `find_outdated_records` returned."""
    return (
        f"{len(records):,} labels do not count, because the text or image changed after it was "
        "labeled."
    )


def find_ties(ledger: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Return the votes on each row and target of `posts` whose label is blank because of a tie.

    The columns are `tweet_id`, `image_index`, `target`, `who`, `value` and `origin`.
    """
    _, votes = _count_votes(ledger, posts)
    votes = votes.sort_values(_VOTE_KEY, ignore_index=True)
    keys = posts[KEY_COLUMNS].iloc[votes["row"].to_numpy(int)].reset_index(drop=True)
    return keys.join(votes[["target", "who", "value", "origin"]])


def resolve_labels(ledger: pd.DataFrame, posts: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    """Return the label and origin columns of `targets` for `posts`, as the votes decide them.

    The table also has `LABEL_ADDED_COLUMN` if `posts` has it, or if any row needs it.
    """
    winners, tied_votes = _count_votes(ledger, posts)
    winners = winners.set_index("row")

    def get_column(target: str, field: str, default: object = "") -> np.ndarray:
        values = winners.loc[winners["target"] == target, field].astype(object)
        return values.reindex(range(len(posts)), fill_value=default).to_numpy()

    columns: dict[str, np.ndarray] = {}
    for target in targets:
        columns[target] = get_column(target, "value")
        columns[get_origin_column(target)] = get_column(target, "origin")
    min_modality_rank = np.minimum(
        get_column("text_label", "rank", 0), get_column("image_label", "rank", 0)
    )
    is_added = get_column("label", "how", SOURCE_METHOD) != SOURCE_METHOD
    is_added &= get_column("label", "rank", 0) > min_modality_rank
    is_pooled_tie = (tied_votes["target"] == "label") & tied_votes["origin"].isin(_HUMAN_ORIGINS)
    is_tied = np.isin(np.arange(len(posts)), tied_votes["row"][is_pooled_tie].to_numpy(int))
    if is_added.any() or is_tied.any() or LABEL_ADDED_COLUMN in posts:
        columns[LABEL_ADDED_COLUMN] = np.select([is_added, is_tied], ["yes", TIED], "")
    return pd.DataFrame(columns, posts.index, dtype=object)


def _count_votes(ledger: pd.DataFrame, posts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the winning vote for each `row` and `target`, and all votes where none wins.

    The highest rank that is not tied decides. A machine has no vote where a person has one.
    """
    votes = get_latest_votes(ledger, posts)
    votes = votes[votes["value"] != ""]
    is_human = votes["origin"].isin(_HUMAN_ORIGINS)
    has_human_vote = is_human.groupby([votes["row"], votes["target"]]).transform("any")
    categories = {value: normalize_category(value) for value in set(votes["value"])}
    votes = votes.assign(
        # By priority: human over machine, added over the source's, blind over assisted.
        rank=4 * is_human + 2 * (votes["how"] != SOURCE_METHOD) + (votes["origin"] == PERSON),
        choice=votes["value"].map(categories),
    )[is_human == has_human_vote]
    rank_key = ["row", "target", "rank"]
    counts = votes.groupby([*rank_key, "choice"])["who"].transform("size")
    max_counts = counts.groupby([votes[name] for name in rank_key]).transform("max")
    modes = votes[counts == max_counts].sort_values(["rank", "value", "origin"])
    modes = modes.drop_duplicates([*rank_key, "choice"], keep="last")
    winners = modes.drop_duplicates(rank_key, keep=False)
    winners = winners.drop_duplicates(["row", "target"], keep="last")
    decided_keys = pd.MultiIndex.from_frame(winners[["row", "target"]])
    return winners, votes[~pd.MultiIndex.from_frame(votes[["row", "target"]]).isin(decided_keys)]


def _match_rows(ledger: pd.DataFrame, posts: pd.DataFrame) -> pd.DataFrame:
    """Join each `record` to each `row` of its tweet that has its content.

    A label therefore follows an image whose `image_index` has changed.
    """
    tables = [create_empty_ledger().assign(record=0, row=0)]
    for target, records in ledger.groupby("target"):
        rows = posts[KEY_COLUMNS].assign(
            content=get_content_hashes(posts, target), row=np.arange(len(posts))
        )
        rows = rows.rename(columns={"image_index": "current_index"}).astype({"content": object})
        pairs = records.reset_index(names="record").merge(rows, on=["tweet_id", "content"])
        current_index = pairs.pop("current_index")
        is_same_index = pairs["image_index"] == current_index
        has_exact_match = pairs["record"].isin(pairs["record"][is_same_index])
        # A source can give each row of a tweet a different text label, so those stay in place.
        can_move = (pairs["image_index"] == NO_IMAGE) | (current_index == NO_IMAGE)
        can_move |= not target.startswith("text_")
        tables.append(pairs[is_same_index | (can_move & ~has_exact_match)])
    return pd.concat(tables, ignore_index=True)


def _clear_stale_times(records: pd.DataFrame, ledger: pd.DataFrame) -> pd.DataFrame:
    """Clear the time of each record that was edited by hand, or whose file was withdrawn."""
    records = records.reset_index(drop=True)
    timed = records[records["time"] != ""].reset_index()
    pairs = timed.merge(ledger, on=[*_RECORD_KEY, "time"], suffixes=("", "_stored"))
    records.loc[pairs["index"][pairs["value"] != pairs["value_stored"]], "time"] = ""
    latest = _keep_latest(ledger, _RECORD_KEY)
    withdrawals = latest[latest["origin"] == WITHDRAWN_ORIGIN]
    records.loc[withdrawals.merge(records.reset_index(), on=_RECORD_KEY)["index"], "time"] = ""
    return records


def _keep_latest(records: pd.DataFrame, key_fields: list[str]) -> pd.DataFrame:
    return records.sort_values("time").drop_duplicates(key_fields, keep="last")


def _concat_records(tables: list[pd.DataFrame]) -> pd.DataFrame:
    dtypes = create_empty_ledger().dtypes.to_dict()
    return pd.concat([table[RECORD_FIELDS].astype(dtypes) for table in tables], ignore_index=True)


def _get_next_timestamp(ledger: pd.DataFrame) -> str:
    """Return the current time, or a later one if clock skew left a future time in `ledger`."""
    latest = pd.Timestamp(max(ledger["time"], default=format_timestamp(pd.Timestamp(0))))
    return format_timestamp(max(pd.Timestamp.now("UTC"), latest + pd.Timedelta(microseconds=1)))
