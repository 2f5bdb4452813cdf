"""Reference embeddings from each backbone's library, in fp32 and without this project's code."""

from functools import cache

import open_clip
import timm
import torch
import torchvision
import transformers

_CLIP_ARCHITECTURE = "ViT-B-32-quickgelu"
_SIGLIP_REPO = "google/siglip2-base-patch16-224"
_T5_REPO = "google/flan-t5-large"


@cache
def _load_clip():
    model, _, transform = open_clip.create_model_and_transforms(_CLIP_ARCHITECTURE, "openai")
    return model.eval(), transform


def _compute_mean_states(repo, texts, max_length):
    """Return the mean over tokens of every hidden layer, with shape [texts, layers, dim]."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    model = transformers.AutoModel.from_pretrained(repo)
    mean_states = []
    for text in texts:
        tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=max_length)
        hidden_states = model(**tokens, output_hidden_states=True).hidden_states
        mean_states.append(torch.cat(hidden_states).mean(dim=1))
    return torch.stack(mean_states)


def embed_with_timm(images, model_name="resnet50.tv_in1k"):
    model = timm.create_model(model_name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.cat([model(transform(image)[None]) for image in images])


def embed_with_torchvision(images, checkpoint_path):
    checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True)
    state_dict = {
        name.removeprefix("module."): tensor
        for name, tensor in checkpoint.get("state_dict", checkpoint).items()
    }
    model = torchvision.models.resnet50(num_classes=len(state_dict["fc.bias"])).eval()
    model.load_state_dict(state_dict)
    model.fc = torch.nn.Identity()
    transform = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    return torch.cat([model(transform(image)[None]) for image in images])


def embed_with_clip_image(images):
    model, transform = _load_clip()
    return torch.cat([model.encode_image(transform(image)[None]) for image in images])


def embed_with_clip_text(texts):
    model, _ = _load_clip()
    return model.encode_text(open_clip.get_tokenizer(_CLIP_ARCHITECTURE)(texts))


def embed_with_roberta(texts):
    return _compute_mean_states("FacebookAI/roberta-base", texts, 512)[:, -4:].sum(dim=1)


def embed_with_english_minilm(texts):
    return _compute_mean_states("sentence-transformers/all-MiniLM-L6-v2", texts, 512)[:, -1]


def embed_with_multilingual_minilm(texts):
    repo = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    return _compute_mean_states(repo, texts, 128)[:, -1]


def embed_with_mpnet(texts):
    repo = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
    return _compute_mean_states(repo, texts, 128)[:, [6, 12]].flatten(1)


def embed_with_siglip_image(images):
    model = transformers.AutoModel.from_pretrained(_SIGLIP_REPO)
    processor = transformers.AutoProcessor.from_pretrained(_SIGLIP_REPO)
    batches = (processor(images=image, return_tensors="pt") for image in images)
    return torch.cat([model.vision_model(**batch).pooler_output for batch in batches])


def embed_with_siglip_text(texts):
    model = transformers.AutoModel.from_pretrained(_SIGLIP_REPO)
    processor = transformers.AutoProcessor.from_pretrained(_SIGLIP_REPO)
    options = {"padding": "max_length", "max_length": 64, "truncation": True}
    tokens = processor(text=[text.lower() for text in texts], return_tensors="pt", **options)
    return model.text_model(**tokens).pooler_output


def embed_with_flan_t5(texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(_T5_REPO)
    model = transformers.T5ForConditionalGeneration.from_pretrained(_T5_REPO)
    question = tokenizer("What is the sentiment of this tweet: positive, negative or neutral?")
    embeddings = []
    for text in texts:
        ids = tokenizer(text, add_special_tokens=False).input_ids[:256] + question.input_ids
        output = model(
            torch.tensor([ids]), decoder_input_ids=torch.tensor([[0]]), output_hidden_states=True
        )
        embeddings.append(output.decoder_hidden_states[-1][0, 0])
    return torch.stack(embeddings)


REFERENCES = {
    "object": embed_with_timm,
    "clip_image": embed_with_clip_image,
    "clip_text": embed_with_clip_text,
    "roberta": embed_with_roberta,
    "siglip_image": embed_with_siglip_image,
    "siglip_text": embed_with_siglip_text,
    "multilingual": embed_with_multilingual_minilm,
    "mpnet": embed_with_mpnet,
    "flan_t5": embed_with_flan_t5,
}
