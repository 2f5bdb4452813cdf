"""Generation of a methods paragraph and its BibTeX references."""

import re
from pathlib import Path
from typing import Any

from featurestore import format_backbone_title
from mmsa_utils.evaluation.captions import join_phrases
from mmsa_utils.evaluation.results import Results
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.metrics import METRICS
from mmsa_utils.tables.export import escape_latex

# A citation is its BibTeX key between two NUL characters, which no file or column name contains.
_CITATION = re.compile("\0(\\w+)\0")
_CITATION_BY_BACKBONE = {
    "object": "he2016",
    "affect": "he2016",
    "scene": "zhou2018",
    "face": "siqueira2020",
    "roberta": "liu2019",
    "flan": "chung2024",
    "clip": "radford2021",
    "siglip": "tschannen2025",
    "multilingual": "reimers2020",
    "mpnet": "reimers2020",
}
_CITATION_BY_DATASET = {"mvsa": "niu2016", "crisismmd": "alam2018", "crisislext26": "olteanu2015"}
_BRANCHES = "a hidden layer of {hidden} units for each backbone"
_MODALITY_HEADS = "and, for multimodal input, a head for each modality"
_ARCHITECTURE_BY_FUSION = {
    "branches": f"{_BRANCHES}, followed by one joint output layer\0cheema2021\0",
    "early": "one hidden layer on the concatenated embeddings",
    "late": f"{_BRANCHES} and a head for each modality",
    "hybrid": f"{_BRANCHES}, a joint head {_MODALITY_HEADS}",
    "gated": f"{_BRANCHES}, a gated joint head {_MODALITY_HEADS}",
    "linear": "a linear classifier",
}


def build_methods_files(results: Results) -> dict[str, str]:
    """Return the contents of methods.txt, methods.tex and references.bib, by file name."""
    backbones = [_describe_backbone(*item) for item in results.setting.backbones.items()]
    sentences = [
        *_describe_data(results),
        f"Embeddings were extracted with frozen backbones: {join_phrases(backbones)}.",
        *_describe_training(results),
        *_describe_statistics(results),
        _describe_software(results.setting.versions),
    ]
    text = " ".join(sentences)
    bibliography = Path(__file__).with_name("references.bib").read_text("utf-8")
    entry_by_key = {
        re.split("[{,]", entry)[1]: entry for entry in bibliography.strip().split("\n\n")
    }
    cited_keys = dict.fromkeys(_CITATION.findall(text))
    return {
        "methods.txt": _CITATION.sub(r" [\1]", text) + "\n",
        "methods.tex": _CITATION.sub(r"~\\cite{\1}", escape_latex(text)) + "\n",
        "references.bib": "\n\n".join(entry_by_key[key] for key in cited_keys) + "\n",
    }


def _cite_reference(key: str) -> str:
    return f"\0{key}\0"


def _describe_data(results: Results) -> list[str]:
    setting = results.setting
    sentences = []
    if setting.sources:
        sources = [_describe_source(name) for name in setting.sources]
        sentences.append(f"The posts were taken from {join_phrases(sources)}.")
    if setting.label == "label" and setting.has_modality_labels:
        sentences.append(
            "Text and image labels were pooled by the rule of Dursun and "
            f"Eken{_cite_reference('dursun2024')}."
        )
    return [*sentences, results.caption(ending="")]


def _describe_source(name: str) -> str:
    for prefix, key in _CITATION_BY_DATASET.items():
        if name.lower().startswith(prefix):
            return name + _cite_reference(key)
    return name


def _describe_backbone(name: str, metadata: dict[str, Any]) -> str:
    description = format_backbone_title(name)
    if key := _CITATION_BY_BACKBONE.get(re.split("[_@]", name)[0]):
        description += _cite_reference(key)
    # A revision's first digits identify it, and all forty would overflow a column.
    weights = re.sub(r"@([0-9a-f]{7})[0-9a-f]+", r" at revision \1", metadata.get("weights", ""))
    if Path(weights).is_absolute():
        weights = Path(weights).name
    details = [detail for detail in (weights, metadata.get("pooling")) if detail]
    if cleaning := metadata.get("cleaning"):
        details.append(f"{cleaning} text cleaning")
    return f"{description} ({'; '.join(details)})" if details else description


def _describe_training(results: Results) -> list[str]:
    setting = results.setting
    if setting.model:
        return [f"{results.title(results.run())} was evaluated without further training."]
    recipes = dict.fromkeys(run.recipe for run in results.runs if not run.title)
    sentences = [_describe_recipe(recipe, setting.has_modality_labels) for recipe in recipes]
    if setting.options.get("trials"):
        sentences.append(
            "In each fold, the hidden size, dropout rates, learning rate, weight decay and, on a "
            "fixed schedule, the number of epochs were then tuned for the lowest validation loss "
            f"with Optuna{_cite_reference('akiba2019')}."
        )
    if setting.seeds:
        noun = "seeds" if len(setting.seeds) > 1 else "seed"
        sentences.append(
            f"Training used {noun} {join_phrases(list(map(str, setting.seeds)))}, and random "
            f"splits used seed {setting.options.get('seed')}."
        )
    return sentences


def _describe_recipe(recipe: Recipe, has_modality_labels: bool) -> str:
    if recipe.fusion == "zero_shot":
        return (
            "The zero-shot classifier predicts the class whose prompts are most similar to the "
            "embeddings, without training."
        )
    architecture = _ARCHITECTURE_BY_FUSION[recipe.fusion].format(hidden=recipe.hidden)
    sentences = [
        f"The “{recipe.name}” recipe uses {architecture}.",
        f"It was trained with AdamW (learning rate {recipe.learning_rate:g}, weight decay "
        f"{recipe.weight_decay:g}, batch size {recipe.batch_size}) {_describe_schedule(recipe)}",
    ]
    is_used_by_technique = {
        "standardized inputs": recipe.standardise,
        f"an input dropout of {recipe.input_dropout:g}": recipe.input_dropout,
        f"a hidden dropout of {recipe.dropout:g}": recipe.dropout and recipe.fusion != "linear",
        "auxiliary text and image labels": recipe.own_labels and has_modality_labels,
        f"an ensemble of {recipe.bags} networks": recipe.bags > 1,
        "calibration on held-out training rows": recipe.calibrate,
        "a decision rule that favors rare classes, tuned on held-out training rows": recipe.balance,
    }
    if techniques := [technique for technique, is_used in is_used_by_technique.items() if is_used]:
        sentences.append(f"The recipe also includes {join_phrases(techniques)}.")
    return " ".join(sentences)


def _describe_schedule(recipe: Recipe) -> str:
    if recipe.schedule == "one_cycle":
        description = f"for {recipe.epochs} epochs on a one-cycle schedule."
        if recipe.min_steps:
            description += (
                " On small training sets, smaller batches or more epochs ensured at least "
                f"{recipe.min_steps} steps."
            )
        return description
    description = (
        f"for at most {recipe.epochs} epochs. The learning rate was divided by ten after "
        f"{recipe.patience} epochs without a lower validation loss, and the best epoch was kept."
    )
    if recipe.stop_at_cut:
        description += f" A fold was stopped early at reduction number {recipe.stop_at_cut}."
    return description


def _describe_statistics(results: Results) -> list[str]:
    if len(results.folds) > 1:
        sentences = [
            "Scores are means over folds, and their 95% confidence intervals are corrected for the "
            f"overlap of the training sets{_cite_reference('nadeau2003')}."
        ]
    else:
        sentences = [
            "The 95% confidence intervals are from a bootstrap over the duplicate groups of the "
            "test set."
        ]
    if results.setting.by:
        sentences.append("Each group's margin of error is from a bootstrap over its posts.")
    if results.setting.by or _has_asymmetric_interval(results):
        sentences.append(
            f"Asymmetric intervals are Wilson score intervals{_cite_reference('wilson1927')}, at "
            "the sample size that gives a proportion the same margin of error."
        )
    if len(results.runs) > 1:
        sentences.append(
            "The p-values of paired tests were adjusted by Holm's "
            f"method{_cite_reference('holm1979')}."
        )
    return sentences


def _has_asymmetric_interval(results: Results) -> bool:
    summaries = [results.summary(run) for run in (None, *results.runs)]
    return any(
        abs(summary[f"{metric}_low"] + summary[f"{metric}_ci"] - summary[metric]) > 1e-9
        for summary in summaries
        for metric in METRICS
    )


def _describe_software(versions: dict[str, str]) -> str:
    titles = {"disaster-mmsa": "disaster-mmsa", "python": "Python", "numpy": "NumPy"}
    packages = [f"{title} {versions[name]}" for name, title in titles.items() if name in versions]
    if not packages:
        return "These results are from a release that recorded no seed, weights or versions."
    packages.append(f"PyTorch {versions.get('torch')}{_cite_reference('paszke2019')}")
    return f"The experiments were run with {join_phrases(packages)}."
