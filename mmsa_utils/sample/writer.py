"""The synthetic sample: generated disaster posts, labeled with the sentiment that they express.

Scores on it show that the software works. They are not research results.
"""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd

from featurestore.posts.schema import SYNTHETIC
from featurestore.utils.arguments import validate_types
from featurestore.utils.outputs import OutputKind, write_outputs
from featurestore.utils.paths import to_path
from mmsa_utils.sample.captions import DISASTERS, generate_caption
from mmsa_utils.sample.images import generate_image

# The paper's backbones whose weights are on the model hub. The sample is embedded with these.
HUB_BACKBONES = ("object", "clip_image", "clip_text", "roberta")
_POST_COUNT = 200
# The percentage of posts with each (text label, image label). As in real data, a few conflict.
_LABEL_PAIR_PERCENTAGES = {
    ("negative", "negative"): 22,
    ("negative", "neutral"): 13,
    ("neutral", "negative"): 13,
    ("neutral", "neutral"): 20,
    ("positive", "positive"): 11,
    ("positive", "neutral"): 8,
    ("neutral", "positive"): 8,
    ("positive", "negative"): 3,
    ("negative", "positive"): 2,
}
_START_TIME = datetime(2024, 3, 1, tzinfo=UTC)
_PEAK_DAYS = {"negative": 3, "neutral": 7, "positive": 12}


@validate_types
def write_sample(folder: str | Path) -> Path:
    """Write 200 synthetic posts as `posts.csv` and `images/`, a layout to copy for your data.

    Args:
        folder: The output directory. If it already contains the sample, nothing is written.

    Returns:
        The path of the directory.

    Raises:
        OutputConflictError: A different file has the name of one of the sample's files.
        FileError: The directory is not writable.
    """
    output_directory = to_path(folder)
    table_path = output_directory / "posts.csv"
    if not (table_path.is_file() and b"synthetic-001" in table_path.read_bytes()):
        with write_outputs(output_directory, OutputKind("sample")) as temp_directory:
            _write_posts(temp_directory)
    return output_directory


def _write_posts(directory: Path) -> None:
    (directory / "images").mkdir()
    rng = random.Random(2024)
    label_pairs = []
    for label_pair, percentage in _LABEL_PAIR_PERCENTAGES.items():
        label_pairs += [label_pair] * (percentage * _POST_COUNT // 100)
    rng.shuffle(label_pairs)
    rows = []
    for number, (text_label, image_label) in enumerate(label_pairs, start=1):
        tweet_id = f"synthetic-{number:03}"
        image_path = f"images/{tweet_id}.jpg"
        disaster = rng.choice(DISASTERS)
        generate_image(disaster, image_label, rng).save(directory / image_path, quality=72)
        created_at = _START_TIME + timedelta(days=rng.triangular(0, 14, _PEAK_DAYS[text_label]))
        rows.append(
            {
                "tweet_id": tweet_id,
                "text": generate_caption(disaster, text_label, rng),
                "image_path": image_path,
                "text_label": text_label,
                "image_label": image_label,
                "text_label_origin": SYNTHETIC,
                "image_label_origin": SYNTHETIC,
                "created_at": created_at.isoformat(timespec="seconds"),
                "event": disaster,
            }
        )
    pd.DataFrame(rows).to_csv(directory / "posts.csv", index=False)
