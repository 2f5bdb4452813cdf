"""Decoding of image files to upright RGB, and their crops, thumbnails and perceptual hashes."""

import base64
import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

MAX_PIXELS = 128_000_000
MAX_FILE_BYTES = 256 * 2**20
MAX_ASPECT_RATIO = 200
# Samples that are nominally 0..1 may overshoot, as in HDR or after sharpening.
_MAX_UNIT_RANGE_PEAK = 16
_BLURRED_SIZE = 6  # The resolution in pixels that a blurred thumbnail retains.
# An allowlist keeps Pillow from passing a file to an external program such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".avif",
    ".jfif",
    ".heic",
    ".heif",
)
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(Exception):
    """One image cannot be read or decoded. Callers skip it, and continue with the others."""


def read_image_bytes(path: str) -> bytes:
    """Return the content of a file, or raise `ImageError` if it is unreadable or too large."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - a Path for each image is slow
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                raise ImageError(f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise ImageError(error.strerror or str(error)) from error


@cache
def get_readable_formats() -> list[str]:
    """Register Pillow's decoders, and return the members of `FORMATS` that it can open."""
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    return [name for name in FORMATS if name in Image.OPEN]


def decode_image(data: bytes) -> Image.Image:
    """Decode `data` to an upright RGB image, or raise `ImageError` with the reason."""
    formats = get_readable_formats()
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        _validate_size(*image.size)
        image.load()
        return convert_to_upright_rgb(image)
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a known format") from error
    except Exception as error:  # Pillow's decoders raise many types on corrupt files.
        raise ImageError(str(error)) from error


def compute_phash(image: Image.Image) -> str:
    """Return the 64-bit DCT hash in hexadecimal. It is robust to resizing and recompression."""
    import imagehash

    return str(imagehash.phash(image.resize((32, 32), Image.Resampling.LANCZOS, reducing_gap=2)))


def compute_file_phash(path: str) -> str:
    """Return the perceptual hash of an image file, or "" if it cannot be decoded."""
    try:
        return compute_phash(decode_image(read_image_bytes(path)))
    except ImageError:
        return ""


@dataclass(frozen=True)
class CenterCrop:
    """A resize of the shorter side followed by a center crop, pixel-identical to torchvision's.

    Instances are hashable, so that backbones with equal crops compute the result once.
    """

    short_side: int
    size: int
    resampling: Image.Resampling

    def __call__(self, image: Image.Image) -> np.ndarray:
        size, box = self.compute_geometry(image)
        return np.asarray(image.resize(size, self.resampling).crop(box))

    def compute_geometry(
        self, image: Image.Image
    ) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """Return the size of the resized `image`, and the crop box in it."""
        width, height = (int(self.short_side * length / min(image.size)) for length in image.size)
        left = round((width - self.size) / 2)
        top = round((height - self.size) / 2)
        return (width, height), (left, top, left + self.size, top + self.size)


RESNET_CROP = CenterCrop(256, 224, Image.Resampling.BILINEAR)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def create_thumbnail(path: str, size: int, *, blur: bool = False) -> Image.Image | None:
    """Return the image scaled to fit `size`, or None if unreadable. `blur` is irreversible."""
    try:
        image = decode_image(read_image_bytes(path))
    except ImageError:
        return None
    image.thumbnail((size, size))
    if blur:
        reduced = image.resize((_BLURRED_SIZE, _BLURRED_SIZE), Image.Resampling.BOX)
        return reduced.resize(image.size, Image.Resampling.BICUBIC)
    return image


def create_thumbnail_uri(path: str, size: int, *, blur: bool = False) -> str:
    """Return a thumbnail as a JPEG data URI without metadata, or "" if the image is unreadable."""
    image = create_thumbnail(path, size, blur=blur)
    if image is None:
        return ""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=75, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _validate_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width} x {height} pixels is over the limit of {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ImageError(
            f"{width} x {height} pixels is over the aspect ratio limit of {MAX_ASPECT_RATIO}"
        )


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation, scale the samples to 8 bits, and composite alpha over white."""
    image = _apply_orientation(image)
    # Pillow's conversion clips deeper samples to 0..255 instead of scaling them.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(_scale_to_uint8(np.asarray(image, np.float32)))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _apply_orientation(image: Image.Image) -> Image.Image:
    # Not `ImageOps.exif_transpose`, which rewrites the other tags and raises on a mistyped one.
    try:
        exif = image.getexif()
        transpose = _TRANSPOSE_BY_ORIENTATION.get(exif.get(ExifTags.Base.Orientation, 1))
    except Exception:  # Corrupt metadata raises many types, and leaves the pixels usable.
        return image
    if transpose is None:
        return image
    upright = image.transpose(transpose)
    # Without its metadata, the image cannot be rotated a second time.
    upright.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return upright


def _scale_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale 32-bit samples, whose range no header states, so that 0..1 and 0..255 both fit."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    black = min(float(samples.min()), 0)
    peak = float(samples.max())
    white = 255 if _MAX_UNIT_RANGE_PEAK < peak <= 255 else max(peak, 1)
    return ((samples - black) * (255 / (white - black))).round().astype(np.uint8)
