import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from featurestore import extract
from featurestore.posts import images
from featurestore.posts.images import CenterCrop, ImageError, compute_phash, decode_image


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


RED = Image.new("RGB", (20, 10), (200, 30, 30))


@pytest.mark.parametrize(
    ("data", "expected_color"),
    [
        (encode_image(RED.convert("CMYK"), "JPEG"), (200, 30, 30)),
        (encode_image(RED, "WEBP", lossless=True), (200, 30, 30)),
        (
            encode_image(RED, "GIF", save_all=True, append_images=[Image.new("RGB", (20, 10))]),
            (200, 30, 30),
        ),
        (encode_image(Image.new("L", (20, 10), 90), "JPEG"), (90, 90, 90)),
        (
            encode_image(Image.fromarray(np.full((10, 20), 90 * 257, np.uint16)), "PNG"),
            (90, 90, 90),
        ),
        (encode_image(Image.new("RGBA", (20, 10), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (encode_image(Image.new("P", (20, 10)), "PNG", transparency=0), (255, 255, 255)),
    ],
    ids=["cmyk", "webp", "animated", "grayscale", "16-bit", "transparent", "palette"],
)
def test_every_mode_is_decoded_to_rgb(data, expected_color):
    image = decode_image(data)
    assert (image.mode, image.size) == ("RGB", (20, 10))
    assert image.getpixel((3, 3)) == pytest.approx(expected_color, abs=3)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_image(encode_image(RED, "JPEG", exif=exif)).size == (10, 20)


GRADIENT = np.linspace(0, 255, 200).round().reshape(10, 20)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow_and_is_applied_once(orientation, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(
        Image.fromarray(GRADIENT.astype(np.uint8)).convert("RGB"), image_format, exif=exif
    )
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(images.convert_to_upright_rgb(decode_image(data).copy()), expected)


@pytest.mark.parametrize(
    "entry",
    [(0x011A, 2, 4, b"abc\0"), (0x0128, 2, 3, b"in\0\0"), (0x8769, 2, 2, b"x\0\0\0")],
    ids=["resolution", "unit", "ifd-pointer"],
)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_mistyped_exif_tag_keeps_image_and_orientation(entry, image_format):
    entries = [(0x0112, 3, 1, struct.pack("<HH", 6, 0)), entry]
    packed = b"".join(struct.pack("<HHI4s", *fields) for fields in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)
    assert decode_image(encode_image(RED, image_format, exif=exif)).size == (10, 20)


def test_unparsable_exif_keeps_image():
    assert decode_image(encode_image(RED, "PNG", exif=b"Exif\0\0not a TIFF header")).size == (
        20,
        10,
    )


@pytest.mark.parametrize(
    "samples",
    [
        (GRADIENT / 255).astype(np.float32),
        GRADIENT.astype(np.float32),
        (GRADIENT / 127.5 - 1).astype(np.float32),
        np.where(GRADIENT > 0, GRADIENT * 40, np.nan).astype(np.float32),
        GRADIENT.astype(np.int32),
        (GRADIENT * 2**20).astype(np.int32),
    ],
    ids=["unit", "bytes", "signed", "nan", "int-bytes", "int-large"],
)
def test_32_bit_tiff_is_scaled_to_visible_range(samples):
    image = decode_image(encode_image(Image.fromarray(samples), "TIFF"))
    assert np.array_equal(np.asarray(image)[..., 0], GRADIENT)


def test_heic_files_are_found_and_embedded(fake_backbones, tmp_path):
    (tmp_path / "images").mkdir()
    pillow_heif.from_pillow(RED.resize((128, 64))).save(tmp_path / "images" / "IMG_1.HEIC")
    store = extract(tmp_path / "images", tmp_path / "store.h5", ["colour"]).store
    assert store.load("colour")[0] == pytest.approx((200, 30, 30), abs=5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an image"),
        (b"<html>404</html>", "not an image"),
        (encode_image(Image.effect_noise((200, 200), 60), "JPEG")[:2000], "truncated"),
        (encode_image(Image.new("1", (12000, 12000)), "PNG"), "limit"),
        (encode_image(Image.new("1", (9000, 2)), "PNG"), "aspect ratio"),
    ],
    ids=["empty", "html", "truncated", "huge", "narrow"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_invalid_image_error_names_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(data)


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "big.jpg").open("wb") as file:
        file.truncate(images.MAX_FILE_BYTES + 1)
    with pytest.raises(ImageError, match="limit"):
        images.read_image_bytes(str(tmp_path / "big.jpg"))


@pytest.mark.parametrize("size", [(640, 427), (333, 901), (100, 61), (256, 256), (1023, 767)])
def test_crop_equals_torchvision(size):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    image = Image.fromarray(pixels)
    expected = transforms.CenterCrop(224)(transforms.Resize(256)(image))
    assert np.array_equal(CenterCrop(256, 224, Image.Resampling.BILINEAR)(image), expected)


def test_phash_is_robust_to_resizing_and_differs_between_images(sample):
    first, second = (Image.open(path) for path in sorted(sample.glob("images/*"))[:2])
    repost = decode_image(encode_image(first.resize((640, 480)), "JPEG", quality=90))
    assert compute_phash(repost) == compute_phash(first) != compute_phash(second)
