"""The weights of any model of transformers, sentence-transformers, timm or open_clip."""

from dataclasses import dataclass, replace
from pathlib import Path

from featurestore.backbones.downloads import RemoteFile, UrlWeights
from featurestore.backbones.repository import (
    MODULES_FILE,
    hash_configuration,
    hash_modules,
    hash_other_tokenizer_files,
)
from featurestore.backbones.snapshots import fetch_snapshot
from featurestore.backbones.weights import (
    HubFileNotFoundError,
    HubWeights,
    LocalWeights,
    WeightsInfo,
    WeightsUnavailableError,
    hash_model_files,
)
from featurestore.utils.errors import BackboneError
from featurestore.utils.paths import to_path

_SAFETENSORS_NAMES = {
    "pytorch_model.bin": "model.safetensors",
    "open_clip_pytorch_model.bin": "open_clip_model.safetensors",
}


@dataclass(frozen=True)
class RepositoryWeights:
    """A transformers repository or directory, whose file names are not known in advance."""

    repo: str
    revision: str | None = None

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        path, origin = self.locate_model(local_path, needs_modules=False)
        weights_info = LocalWeights(path).find()
        directory = weights_info.path.parent
        return replace(
            weights_info,
            origin=origin,
            configuration=hash_configuration(directory),
            state=hash_other_tokenizer_files(directory),
        )

    def locate_model(self, local_path: Path | None, *, needs_modules: bool) -> tuple[Path, str]:
        """Return the local file or directory of the model, and the origin that a store records."""
        if local_path is not None or to_path(self.repo).is_dir():
            path = (local_path or to_path(self.repo)).absolute()
            return path, path.name
        directory = fetch_snapshot(self.repo, self.revision, needs_modules=needs_modules)
        return directory, f"{self.repo}@{directory.name}"


@dataclass(frozen=True)
class SentenceTransformerWeights:
    """All modules of a sentence-transformers repository. The loader receives `modules.json`."""

    repository: RepositoryWeights

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        modules_path, origin = self.locate_modules(local_path)
        if not modules_path.is_file():
            raise BackboneError(
                f"{origin} has no {MODULES_FILE}, which sentence-transformers needs. "
                "Remove @sentence-transformers from the backbone's name."
            )
        sha256, configuration = hash_modules(modules_path.parent)
        return WeightsInfo(modules_path, sha256, origin, configuration)

    def locate_modules(self, local_path: Path | None) -> tuple[Path, str]:
        """Return the path of `modules.json`, which need not exist, and the model's origin."""
        path, origin = self.repository.locate_model(local_path, needs_modules=True)
        directory = path.parent if path.is_file() else path
        return directory / MODULES_FILE, origin


@dataclass(frozen=True)
class OpenClipWeights:
    """The weights that open_clip lists for an architecture and a pretrained tag."""

    architecture: str
    tag: str

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        import open_clip

        config = open_clip.get_pretrained_cfg(self.architecture, self.tag)
        if not config:
            tags = open_clip.list_pretrained_tags_by_model(self.architecture)
            raise BackboneError(
                f"open_clip has no {self.architecture}/{self.tag}. Expected an ARCHITECTURE/TAG "
                f"from open_clip.list_pretrained(). Available tags: {', '.join(tags) or 'none'}."
            )
        if local_path is not None:
            return LocalWeights(local_path).find()
        try:
            path = Path(open_clip.pretrained.download_pretrained(config))
        except Exception as error:  # open_clip defines no exception type.
            raise WeightsUnavailableError(
                f"{self.tag} could not be downloaded ({error})"
            ) from error
        return WeightsInfo(path, hash_model_files(path), f"{config['hf_hub']}@{path.parent.name}")


@dataclass(frozen=True)
class TimmWeights:
    """The weights of `model_name`, which is `ARCHITECTURE.TAG`, from its repository or URL."""

    model_name: str
    revision: str | None = None

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        if local_path is not None:
            return LocalWeights(local_path).find()
        import timm

        try:
            config = timm.get_pretrained_cfg(self.model_name)
        except RuntimeError:  # The architecture exists, but not with this tag.
            config = None
        if config is None or not (config.hf_hub_id or config.url):
            raise _build_unknown_timm_error(self.model_name)
        if config.hf_hub_id:
            file_name = config.hf_hub_filename or "pytorch_model.bin"
            return self._find_on_hub(config.hf_hub_id, file_name)
        if self.revision:
            raise BackboneError(
                f"timm downloads {self.model_name} from {config.url}, which has no revision "
                f"{self.revision!r}. Remove @{self.revision} from the backbone's name."
            )
        return UrlWeights((RemoteFile(config.url),)).find()

    def _find_on_hub(self, hub_id: str, file_name: str) -> WeightsInfo:
        """Prefer the safetensors copy of `file_name`, as timm does."""
        repo, _, pinned_revision = hub_id.partition("@")
        revision = self.revision or pinned_revision or None
        default_name = file_name.replace(".bin", ".safetensors")
        safetensors_name = _SAFETENSORS_NAMES.get(file_name, default_name)
        try:
            return HubWeights(repo, safetensors_name, revision=revision).find()
        except HubFileNotFoundError:
            return HubWeights(repo, file_name, revision=revision).find()


def add_default_timm_tag(model_name: str) -> str:
    """Return `model_name` as `ARCHITECTURE.TAG`, because the tag selects the weights."""
    if "." in model_name:
        return model_name
    import timm

    if not timm.is_model_pretrained(model_name):
        raise _build_unknown_timm_error(model_name)
    return f"{model_name}.{timm.get_pretrained_cfg(model_name).tag}"


def _build_unknown_timm_error(model_name: str) -> BackboneError:
    return BackboneError(
        f"timm has no pretrained model {model_name!r}. Choose from timm.list_pretrained()."
    )
