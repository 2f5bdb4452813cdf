"""The synthetic sample's images: damage (negative), houses or a map (neutral), relief (positive).

The order of the random draws determines the bytes of the sample, and so every score on it.
"""

import random

from PIL import Image, ImageDraw

# Twice the output size. Downsampling antialiases the edges.
_WIDTH = 640
_HEIGHT = 480
_Color = tuple[int, ...]
_SKY_COLORS: dict[str, _Color] = {
    "negative": (72, 70, 80),
    "neutral": (190, 202, 212),
    "positive": (120, 195, 245),
}
_GROUND_COLORS: dict[str, _Color] = {
    "negative": (88, 74, 60),
    "neutral": (140, 150, 122),
    "positive": (105, 185, 95),
}
_SHIRT_COLORS = ("#e63946", "#f4a261", "#ffd23f", "#2a9d8f", "#4361ee", "#b5179e")
_SKIN_COLORS = ("#f1c27d", "#c68642", "#a86b3c")


def generate_image(disaster: str, sentiment: str, rng: random.Random) -> Image.Image:
    """Return a random 320 x 240 drawing of `disaster` that expresses `sentiment`."""
    scene = _Scene(rng)
    scene.draw_background(_SKY_COLORS[sentiment], _GROUND_COLORS[sentiment])
    if sentiment == "negative":
        scene.draw_houses(is_destroyed=disaster not in ("flood", "drought"))
        scene.draw_hazard(disaster)
    elif sentiment == "positive":
        scene.draw_relief_camp()
    elif rng.random() < 0.4:
        scene.draw_street_map()
    else:
        scene.draw_houses(is_destroyed=False)
    return scene.image.reduce(2)


class _Scene:
    """An image, and methods that draw randomized objects on it."""

    def __init__(self, rng: random.Random) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT))
        self._canvas = ImageDraw.Draw(self.image)
        self._rng = rng
        self._horizon_y = rng.randint(210, 310)

    def draw_background(self, sky_color: _Color, ground_color: _Color) -> None:
        self._canvas.rectangle((0, 0, _WIDTH, _HEIGHT), self._jitter_color(sky_color))
        base_y = self._horizon_y
        for _ in range(3):
            x = self._rng.randint(0, _WIDTH)
            height = self._rng.randint(40, 150)
            hill = [(x - 220, base_y), (x, base_y - height), (x + 220, base_y)]
            self._canvas.polygon(hill, self._jitter_color(ground_color))
        self._canvas.rectangle((0, base_y, _WIDTH, _HEIGHT), self._jitter_color(ground_color))

    def draw_houses(self, *, is_destroyed: bool) -> None:
        randint = self._rng.randint
        for left in range(randint(0, 120), _WIDTH - 80, randint(150, 230)):
            bottom = self._horizon_y + randint(30, 90)
            skew = randint(20, 45)
            right = left + randint(90, 125)
            top = bottom - randint(70, 115)
            if is_destroyed:
                self._draw_destroyed_house(left, top, right, bottom, skew)
            else:
                self._draw_intact_house(left, top, right, bottom)

    def draw_hazard(self, disaster: str) -> None:
        randint = self._rng.randint
        if disaster == "flood":
            for y in range(self._horizon_y + 20, _HEIGHT, 24):
                self._draw_polyline((0, y), (40, 0), 17, self._jitter_color((96, 104, 108)), 36)
        elif disaster == "wildfire":
            self._draw_wildfire()
        elif disaster == "landslide":
            slope = [(0, 60), (470, _HEIGHT), (0, _HEIGHT)]
            self._canvas.polygon(slope, self._jitter_color((104, 72, 44)))
            self._draw_rocks(0, 320, 330, _HEIGHT, count=45)
        elif disaster == "hurricane":
            for _ in range(130):
                x, y = randint(0, _WIDTH), randint(0, _HEIGHT)
                self._canvas.line((x, y, x - 45, y + 28), (170, 178, 190), 2)
        elif disaster == "drought":
            soil = (0, self._horizon_y + 70, _WIDTH, _HEIGHT)
            self._canvas.rectangle(soil, self._jitter_color((186, 146, 92)))
            self._draw_ground_cracks(spacing=45)
        else:
            self._draw_ground_cracks(spacing=170)

    def draw_relief_camp(self) -> None:
        randint = self._rng.randint
        self._canvas.circle((randint(60, 580), randint(50, 100)), 42, "#ffe14d")
        self._draw_tent(randint(130, 510), self._horizon_y + 50)
        for x in range(randint(40, 130), _WIDTH - 30, randint(95, 160)):
            self._draw_person(x, randint(320, 370))

    def draw_street_map(self) -> None:
        randint = self._rng.randint
        self._canvas.rectangle((0, 0, _WIDTH, _HEIGHT), self._jitter_color((226, 224, 214)))
        self._draw_polyline((0, randint(100, 380)), (80, 0), 9, (150, 185, 220), 34)
        for _ in range(7):
            self._canvas.line((randint(0, _WIDTH), 0, randint(0, _WIDTH), _HEIGHT), "white", 7)
            self._canvas.line((0, randint(0, _HEIGHT), _WIDTH, randint(0, _HEIGHT)), "white", 7)
        self._canvas.circle((randint(140, 500), randint(120, 360)), 80, None, "#555555", 5)

    def _draw_intact_house(self, left: int, top: int, right: int, bottom: int) -> None:
        walls = [(left, bottom), (left, top), (right, top), (right, bottom)]
        self._canvas.polygon(walls, self._jitter_color((214, 204, 186)))
        roof = [(left - 10, top), ((left + right) // 2, top - 45), (right + 10, top)]
        self._canvas.polygon(roof, self._jitter_color((140, 75, 60)))
        for window_x in (left + 14, right - 38):
            self._canvas.rectangle((window_x, top + 16, window_x + 24, top + 42), (70, 90, 110))

    def _draw_destroyed_house(
        self, left: int, top: int, right: int, bottom: int, skew: int
    ) -> None:
        walls = [(left, bottom), (left + skew, top), (right + skew, top + skew), (right, bottom)]
        self._canvas.polygon(walls, self._jitter_color((130, 124, 118)))
        self._draw_polyline((left + 50 + skew, top + 10), (0, 14), 6, (20, 20, 20), 4)
        self._draw_rocks(left - 20, bottom - 14, right + 30, bottom + 14, count=14)

    def _draw_wildfire(self) -> None:
        randint = self._rng.randint
        for _ in range(26):
            x, y = randint(0, _WIDTH), self._horizon_y + randint(20, 150)
            smoke_center = (x, randint(0, 110))
            self._canvas.circle(smoke_center, randint(25, 60), self._jitter_color((48, 44, 44)))
            flame = [(x - 28, y), (x + randint(-20, 20), y - randint(70, 190)), (x + 28, y)]
            self._canvas.polygon(flame, (245, randint(70, 180), 20))

    def _draw_ground_cracks(self, spacing: int) -> None:
        for x in range(20, _WIDTH, spacing):
            self._draw_polyline((x, self._horizon_y + 80), (0, 24), 9, (34, 26, 20), 4)

    def _draw_tent(self, x: int, y: int) -> None:
        self._canvas.polygon([(x - 125, y), (x, y - 150), (x + 125, y)], "white")
        self._canvas.rectangle((x - 8, y - 85, x + 8, y - 30), "#1b8a4b")
        self._canvas.rectangle((x - 28, y - 66, x + 28, y - 50), "#1b8a4b")

    def _draw_person(self, x: int, y: int) -> None:
        shirt_color = self._rng.choice(_SHIRT_COLORS)
        self._canvas.line([(x - 46, y - 6), (x, y + 56), (x + 46, y - 6)], shirt_color, 11)
        self._canvas.rounded_rectangle((x - 22, y + 26, x + 22, y + 115), 12, shirt_color)
        self._canvas.circle((x, y), 29, self._rng.choice(_SKIN_COLORS))
        self._canvas.arc((x - 17, y - 12, x + 17, y + 18), 20, 160, "black", 3)
        for eye_x in (x - 10, x + 10):
            self._canvas.circle((eye_x, y - 7), 3, "black")

    def _draw_rocks(self, left: int, top: int, right: int, bottom: int, count: int) -> None:
        randint = self._rng.randint
        for _ in range(count):
            bounding_circle = (randint(left, right), randint(top, bottom), randint(7, 20))
            rotation = randint(0, 70)
            color = self._jitter_color((112, 106, 100))
            self._canvas.regular_polygon(bounding_circle, 5, rotation, color)

    def _draw_polyline(
        self,
        start: tuple[int, int],
        step: tuple[int, int],
        point_count: int,
        color: _Color,
        width: int,
    ) -> None:
        """Draw a line through evenly spaced points, each with a random offset."""
        points = [
            (
                start[0] + index * step[0] + self._rng.randint(-12, 12),
                start[1] + index * step[1] + self._rng.randint(-9, 9),
            )
            for index in range(point_count)
        ]
        self._canvas.line(points, color, width, joint="curve")

    def _jitter_color(self, color: _Color) -> _Color:
        brightness_offset = self._rng.randint(-18, 18)
        channels = [value + brightness_offset + self._rng.randint(-6, 6) for value in color]
        return tuple(min(255, max(0, value)) for value in channels)
