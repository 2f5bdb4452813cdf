"""Score the recipes `best` and `paper` on MVSA-Single, on subsets of it, and on CrisisMMD.

    python benchmarks/accuracy.py DATA --work DIR

DATA contains MVSA_Single, mvsa_single_folds and CrisisMMD.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from featurestore import extract
from featurestore.backbones.registry import BACKBONE_SETS
from mmsa_utils import RECIPES, compare, paired_tests

PAIR = "clip_image+roberta"
ALL_SIX = "+".join(BACKBONE_SETS["best"])
PAIR_CANDIDATES = [(PAIR, "paper"), (PAIR, "best")]


def print_comparison(title, store, candidates, **options):
    """Print the scores of (features, recipe) candidates, and paired tests against the first."""
    parts = [compare(store, features, recipe=recipe, **options) for features, recipe in candidates]
    results = replace(parts[0], runs=[part.runs[0] for part in parts])
    for part in parts:
        results.setting.backbones.update(part.setting.backbones)
    print(f"\n## {title}\n{results}")
    baseline_features, baseline_recipe = candidates[0]
    for metric in ("accuracy", "f1_macro"):
        tests = paired_tests(results, metric, against=baseline_features, recipe=baseline_recipe)
        print(tests.drop(columns="second").round(4).to_string(index=False), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="the directory of the stores")
    arguments = parser.parse_args()

    mvsa = extract(arguments.data / "MVSA_Single", arguments.work / "MVSA_Single.h5", "best").store
    candidates = [
        *PAIR_CANDIDATES,
        ("clip_image+clip_text", "paper"),
        (ALL_SIX, "best"),
        (ALL_SIX, "hybrid"),
        (ALL_SIX, RECIPES["best"].vary(balance=False)),
    ]
    published_folds = arguments.data / "mvsa_single_folds"
    print_comparison("Published folds", mvsa, candidates, folds=published_folds)
    print_comparison("Grouped folds", mvsa, [*PAIR_CANDIDATES, (ALL_SIX, "best")])
    for seed in range(3):
        ids = mvsa.posts["tweet_id"].sample(1000, random_state=seed)
        print_comparison(f"1,000 posts, seed {seed}", mvsa, PAIR_CANDIDATES, ids=ids)

    crisismmd = extract(
        arguments.data / "CrisisMMD", arguments.work / "CrisisMMD.h5", PAIR.split("+")
    ).store
    for label in ("text_info", "image_info"):
        print_comparison(f"CrisisMMD {label}", crisismmd, PAIR_CANDIDATES, label=label)


if __name__ == "__main__":
    main()
