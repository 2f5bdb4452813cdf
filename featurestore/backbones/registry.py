"""The built-in backbones, and the lookup of any backbone by name."""

from contextlib import suppress
from pathlib import Path

from featurestore.backbones.downloads import RemoteFile, UrlWeights
from featurestore.backbones.hub_specs import HUB_PREFIXES, create_hub_backbone, select_library
from featurestore.backbones.names import (
    TRANSFORMERS_PREPROCESSING,
    TRANSFORMERS_VARIANT,
    is_commit_hash,
    parse_group_name,
)
from featurestore.backbones.spec import Backbone, Identity, create_lazy_loader
from featurestore.backbones.weights import (
    HubWeights,
    NoWeights,
    VersionedWeights,
    WeightsUnavailableError,
)
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import BackboneError
from featurestore.utils.paths import to_path

_RESNET_PREPROCESSING = "short side 256 bilinear, centre 224, ImageNet mean and std"
_CLIP_WEIGHTS = HubWeights("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
_SIGLIP_REPO = "google/siglip2-base-patch16-224"
_TEXT_SUPPORT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SENTIMENT_QUESTION = "What is the sentiment of this tweet: positive, negative or neutral?"
_PARAPHRASE_LANGUAGES = tuple(
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr "  # noqa: SIM905
    "ms my nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh".split()
)
_PLACES365_FILE = RemoteFile(
    "http://places2.csail.mit.edu/models_places365/resnet50_places365.pth.tar"
)
_YUNET_FILE = RemoteFile(
    "https://huggingface.co/opencv/face_detection_yunet/resolve/main/"
    "face_detection_yunet_2023mar.onnx",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
_ESR9_URL = (
    "https://raw.githubusercontent.com/siqueira-hc/Efficient-Facial-Feature-Learning-with-Wide-"
    "Ensemble-based-Convolutional-Neural-Networks/5980cbf51bd2c4c64b6288d6c708e910479df025/"
    "model/ml/trained_models/esr_9"
)
_ESR9_BLOB_IDS = {
    "Base-Shared_Representations": "b24ff4f0c09969e497f5817b8214561822767be9",
    "Branch_1": "e5d8b005b556e00db68b0b5d0bcee7102ccd9a3f",
    "Branch_2": "c4af83fd0c42e714c67b2ae937506d153f9bbe26",
    "Branch_3": "a79d5f10035c2ba76ec8b3bd8bb26b74057e27b7",
    "Branch_4": "c1296a8f4eed09b4409ea74a7733fdd4f098e886",
    "Branch_5": "5e9060dd4920f25c8222b7758d0774b62d922ffa",
    "Branch_6": "e21160368163d0c199ef16efa3a28b452c73d63b",
    "Branch_7": "618bd03d599da78cdd75ed58f3eeef0b0a650c48",
    "Branch_8": "db56e4b1aa42048f34cf4086593e37a5aabb5fce",
    "Branch_9": "280edf9afa2d24b4c81e817c24846c805166faf4",
}
_ESR9_FILES = [
    RemoteFile(f"{_ESR9_URL}/Net-{part}.pt", git_blob_id=blob_id)
    for part, blob_id in _ESR9_BLOB_IDS.items()
]

# The `preprocessing` and `pooling` strings are stored in each group's identity. Never reword them.
_BUILT_IN_BACKBONES = [
    Backbone(
        name="object",
        title="Object",
        modality="image",
        weights=HubWeights("timm/resnet50.tv_in1k"),
        preprocessing=_RESNET_PREPROCESSING,
        pooling="average pool",
        license="BSD-3-Clause",
        load=create_lazy_loader("resnet", class_count=1000),
        precision_checked=True,
    ),
    Backbone(
        name="scene",
        title="Scene",
        modality="image",
        weights=UrlWeights((_PLACES365_FILE,)),
        preprocessing=_RESNET_PREPROCESSING,
        pooling="average pool",
        license="CC BY",
        load=create_lazy_loader("resnet", class_count=365),
        hint="Pass a Places365 ResNet-50 or ResNet-101 with `weights={{{name!r}: FILE}}`. The "
        "paper's is at https://drive.google.com/file/d/1ARP8GS5LMGYc8T8lFTuYkBl9I9kJoIiL/view",
    ),
    Backbone(
        name="face",
        title="Face",
        modality="image",
        weights=UrlWeights((_YUNET_FILE, *_ESR9_FILES)),
        preprocessing="YuNet at long side 640 and threshold 0.6, faces at 96 BGR, scaled to 0..1",
        pooling="mean over branches and faces, zeros for no face",
        license="non-commercial",
        load=create_lazy_loader("faces", detector_name=_YUNET_FILE.name),
        notice="The face backbone uses ESR-9, whose weights are for non-commercial use only.",
        hint=f"Put {_YUNET_FILE.name} and ESR-9's ten Net-*.pt files in a directory (their URLs "
        "are in docs/backbones.md), and pass `weights={{{name!r}: DIRECTORY}}`.",
    ),
    Backbone(
        name="affect",
        title="Affect",
        modality="image",
        weights=NoWeights(),
        preprocessing=_RESNET_PREPROCESSING,
        pooling="average pool",
        license="that of its training images",
        load=create_lazy_loader("resnet", class_count=None),
        hint="Run mmsa finetune DIRECTORY --out FILE, or download Se-MLNN's weights from "
        "https://drive.google.com/file/d/1sWx3ze8XfZEGf-kPcmiYpY9EOzugdzgu/view, and pass "
        "`weights={{{name!r}: FILE}}`.",
    ),
    Backbone(
        name="clip_image",
        title="CLIP image",
        modality="image",
        weights=_CLIP_WEIGHTS,
        preprocessing="short side 224 bicubic, centre 224, CLIP mean and std",
        pooling="class token, projected",
        license="MIT",
        load=create_lazy_loader("clip", "load_image_encoder"),
        precision_checked=True,
    ),
    Backbone(
        name="clip_text",
        title="CLIP text",
        modality="text",
        weights=_CLIP_WEIGHTS,
        preprocessing="CLIP tokens, at most 77",
        pooling="end token, projected",
        license="MIT",
        load=create_lazy_loader("clip", "load_text_encoder"),
        precision_checked=True,
    ),
    Backbone(
        name="roberta",
        title="RoBERTa",
        modality="text",
        weights=HubWeights("FacebookAI/roberta-base", support_files=_TEXT_SUPPORT_FILES),
        preprocessing="own tokens, at most 512",
        pooling="sum of the last 4 layers, mean over tokens",
        license="MIT",
        load=create_lazy_loader("hub_text", layer_count=4, model_type="roberta"),
        precision_checked=True,
    ),
    Backbone(
        name="siglip_image",
        title="SigLIP image",
        modality="image",
        weights=HubWeights(_SIGLIP_REPO, support_files=("config.json",)),
        preprocessing="squashed to 224 bilinear, scaled to -1..1",
        pooling="attention pool",
        license="Apache-2.0",
        load=create_lazy_loader("siglip", "load_image_encoder"),
        precision_checked=True,
    ),
    Backbone(
        name="siglip_text",
        title="SigLIP text",
        modality="text",
        weights=HubWeights(_SIGLIP_REPO, support_files=_TEXT_SUPPORT_FILES),
        preprocessing="lower case, own tokens, padded to 64",
        pooling="last position, projected",
        license="Apache-2.0",
        load=create_lazy_loader("siglip", "load_text_encoder"),
        precision_checked=True,
    ),
    Backbone(
        name="flan_t5",
        title="Flan-T5",
        modality="text",
        weights=HubWeights("google/flan-t5-large", support_files=_TEXT_SUPPORT_FILES),
        preprocessing=f"own tokens, at most 256, then: {_SENTIMENT_QUESTION}",
        pooling="the decoder's first state",
        license="Apache-2.0",
        load=create_lazy_loader("prompted_t5", question=_SENTIMENT_QUESTION, max_tokens=256),
    ),
    Backbone(
        name="multilingual",
        title="Multilingual MiniLM",
        modality="text",
        weights=HubWeights(
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            support_files=_TEXT_SUPPORT_FILES,
        ),
        preprocessing="own tokens, at most 128",
        pooling="last layer, mean over tokens",
        license="Apache-2.0",
        load=create_lazy_loader("hub_text", max_tokens=128, model_type="bert"),
        precision_checked=True,
        languages=_PARAPHRASE_LANGUAGES,
    ),
    Backbone(
        name="mpnet",
        title="Multilingual MPNet",
        modality="text",
        weights=HubWeights(
            "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
            support_files=_TEXT_SUPPORT_FILES,
        ),
        preprocessing="own tokens, at most 128",
        pooling="layer 6 beside the last, mean over tokens",
        license="Apache-2.0",
        load=create_lazy_loader(
            "hub_text", extra_layer=6, max_tokens=128, model_type="xlm-roberta"
        ),
        precision_checked=True,
        languages=_PARAPHRASE_LANGUAGES,
    ),
    Backbone(
        name="ngrams",
        title="N-grams",
        modality="text",
        weights=VersionedWeights("1", "none"),
        preprocessing="lower case, 3 to 5 characters within words",
        pooling="present or not, hashed to 2048, of unit length",
        license="MIT",
        load=create_lazy_loader("ngrams", dimension=2048),
        precision_checked=True,
    ),
]

REGISTRY = {backbone.name: backbone for backbone in _BUILT_IN_BACKBONES}
BUILT_IN_NAMES = frozenset(REGISTRY)
BACKBONE_SETS = {
    # The paper's backbones whose weights are on the hub, so that none needs a manual download.
    "default": ("object", "clip_image", "clip_text", "roberta"),
    "predict": ("clip_image", "mpnet", "ngrams"),
    "paper": ("object", "scene", "face", "affect", "clip_image", "clip_text", "roberta"),
    "best": ("clip_image", "siglip_image", "clip_text", "siglip_text", "roberta", "flan_t5"),
}


@validate_types
def find_backbone(name: str) -> Backbone:
    """Look up a backbone by name, without loading its model.

    Args:
        name: A built-in or registered name, or a hub model such as "hf:REPO". It may be followed by
            `@` and a revision or a variant, as in a group's name.

    Returns:
        The backbone's specification: its title, modality, weights, preprocessing and license.

    Raises:
        BackboneError: No backbone has this name.
    """
    parsed_name = parse_group_name(name)
    base = parsed_name.base
    if base in REGISTRY:
        return REGISTRY[base]
    prefix, _, model_name = base.partition(":")
    if prefix in HUB_PREFIXES and model_name:
        return create_hub_backbone(base, parsed_name.revision)
    choices = [*BACKBONE_SETS, *REGISTRY, *(f"{prefix}:NAME" for prefix in HUB_PREFIXES)]
    raise BackboneError(f"There is no backbone {base!r}. Choose from {', '.join(choices)}.")


def get_backbone_name(name: str, identity: Identity, weights: str | Path | None = None) -> str:
    """Return the name under which `extract` and `embed` reproduce a group's embeddings.

    Args:
        name: The group's name in a store or a model.
        identity: That group's identity.
        weights: The user's local copy of the backbone's weights.

    Returns:
        `name`, with "@transformers" appended for a sentence-transformers repository that ran
        through transformers.
    """
    if identity.preprocessing != TRANSFORMERS_PREPROCESSING or not name.startswith("hf:"):
        return name
    backbone = find_backbone(name)
    local_path = None if weights is None else to_path(weights)
    with suppress(WeightsUnavailableError):  # The transformers files may be cached nonetheless.
        if select_library(backbone, local_path, parse_group_name(name).variants) is backbone:
            return name
    return f"{name}@{TRANSFORMERS_VARIANT}"


def format_backbone_title(name: str) -> str:
    """Format a group's name for tables and figures.

    Args:
        name: A group's name, such as "roberta@paper".

    Returns:
        The backbone's title and any variants, such as "RoBERTa (paper)".
    """
    title, *suffixes = name.split("@")
    variants = ", ".join(suffix[:7] if is_commit_hash(suffix) else suffix for suffix in suffixes)
    prefix, _, model_name = title.partition(":")
    if title in REGISTRY:
        title = REGISTRY[title].title
    elif prefix in ("hf", "timm"):
        title = model_name.rpartition("/")[2]
    elif prefix in HUB_PREFIXES:
        title = f"{model_name} {prefix.rpartition('_')[2]}"
    return f"{title} ({variants})" if variants else title
