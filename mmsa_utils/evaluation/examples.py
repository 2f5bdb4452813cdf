"""Selection of held-out posts, with their predictions, for the examples figure."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from featurestore import FeatureStore, clean_text
from featurestore.posts.images import create_thumbnail
from featurestore.posts.ledger import get_content_hashes
from featurestore.posts.redaction import get_sensitive_mask
from featurestore.posts.schema import KEY_COLUMNS, get_strings
from featurestore.utils.errors import ArgumentError, DataError, StoreError
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results import Results


@dataclass
class Example:
    """A post to display.

    Attributes:
        row: Its row index in the store.
        image_path: Its image file.
        words: Its cleaned text.
        labels: Its predicted and true classes, by heading, such as "Fused" and "True".
        highlighted: Indices of the `words` that most affected the prediction.
        sensitive: Whether the image must be blurred.
    """

    row: int
    image_path: str
    words: list[str]
    labels: dict[str, str]
    highlighted: set[int] = field(default_factory=set)
    sensitive: bool = False


def select_examples(
    results: Results, run: Run, store: FeatureStore, count: int, seed: int
) -> list[Example]:
    """Select up to `count` test rows of the first fold, alternating between the true classes."""
    if results.kind(run) != "multimodal":
        raise ArgumentError(
            f"Examples need a run with an image and a text backbone, got {run.features!r}."
        )
    predictions = interleave_rows(_get_unchanged_predictions(results, run, store), "label", seed)
    labels = pd.DataFrame({"Fused": predictions["prediction"], "True": predictions["label"]})
    labels = _get_unimodal_predictions(results, run).join(labels, how="right")
    rows = store.index.find_rows(predictions)
    posts = store.posts_at(rows)
    is_sensitive = get_sensitive_mask(posts)
    return [
        Example(
            row=rows[index],
            image_path=posts["image_path"][index],
            words=clean_text(posts["text"][index]).split(),
            labels=labels.iloc[index].to_dict(),
            sensitive=bool(is_sensitive[index]),
        )
        for index in find_readable_images(posts, count)
    ]


def read_content_hashes(results: Results, store: FeatureStore) -> np.ndarray:
    """Return the current content hash for each of `results.rows`, or b"" if `store` lacks it."""
    rows = store.index.find_tweet_rows(results.rows["tweet_id"].tolist())
    posts = store.posts_at(rows, [*KEY_COLUMNS, "text_hash", "image_hash"])
    hashes = posts[KEY_COLUMNS].assign(content_hash=get_content_hashes(posts, "label"))
    return results.rows.merge(hashes, "left", KEY_COLUMNS)["content_hash"].fillna("").to_numpy("S")


def interleave_rows(table: pd.DataFrame, column: str, seed: int) -> pd.DataFrame:
    """Shuffle `table`, and order it round-robin by the values of `column`."""
    table = table.sample(frac=1, random_state=seed)
    return table.iloc[np.argsort(table.groupby(column, dropna=False).cumcount(), kind="stable")]


def find_readable_images(posts: pd.DataFrame, count: int) -> list[int]:
    """Return the indices of the first `count` posts whose image can be decoded."""
    paths = get_strings(posts, "image_path")
    readable_indices = (index for index, path in enumerate(paths) if create_thumbnail(path, 8))
    indices = list(islice(readable_indices, count))
    if not indices:
        raise DataError(
            f"None of the {len(posts):,} posts has a readable image file. If the images have "
            "moved, run extract again."
        )
    return indices


def _get_unchanged_predictions(results: Results, run: Run, store: FeatureStore) -> pd.DataFrame:
    """Return the first fold's predictions for the rows whose content in `store` was scored."""
    if results.content_hashes is None:
        raise DataError(
            f"These results have no content hashes, so changes to {store.path} cannot be detected. "
            "Run evaluate again to show examples."
        )
    is_unchanged = read_content_hashes(results, store) == results.content_hashes
    predictions = results.predictions(run.features, run.recipe.name)
    predictions = predictions[(predictions["fold"] == 1) & is_unchanged[results.tested]]
    if predictions.empty:
        raise StoreError(
            f"Every post of the first test fold was changed or removed in {store.path} after it "
            "was scored. Run evaluate again to show examples."
        )
    return predictions


def _get_unimodal_predictions(results: Results, run: Run) -> pd.DataFrame:
    """Use the run of each modality's backbones if there is one, or else the heads of `run`."""
    classes = np.array([*results.setting.classes, ""], object)  # The class index -1 maps to "".
    columns = {}
    for modality in ("image", "text"):
        features = "+".join(
            name
            for name in run.backbones
            if results.setting.backbones[name]["modality"] == modality
        )
        title = f"{modality.capitalize()} only"
        try:
            columns[title] = results.predictions(features, run.recipe.name)["prediction"]
        except ArgumentError:
            if modality in run.modality_predictions:
                columns[title] = classes[run.modality_predictions[modality]]
    return pd.DataFrame(columns, range(len(results.tested)))
