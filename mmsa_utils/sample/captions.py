"""The synthetic sample's captions."""

import random

DISASTERS = ("earthquake", "landslide", "drought", "hurricane", "flood", "wildfire")

_PLACES = (
    "the old town",
    "the east bank",
    "the harbour district",
    "our village",
    "the upper valley",
    "the market quarter",
    "the north suburbs",
    "the hill farms",
    "the coast road",
    "the county",
)
_TEMPLATES = {
    "negative": (
        "The {disaster} has destroyed dozens of homes in {place}.",
        "Still no word from my cousins in {place} since the {disaster}.",
        "Death toll from the {disaster} rises again in {place}.",
        "We lost everything in the {disaster}.",
        "Third night without power or clean water in {place}.",
        "Families in {place} are trapped and help has not come.",
        "Nothing is left of the school in {place} after the {disaster}.",
        "Terrible scenes in {place} as the {disaster} gets worse.",
    ),
    "neutral": (
        "Officials will give a briefing on the {disaster} at noon.",
        "Map of road closures around {place}.",
        "The {disaster} information line is open from 8 to 18.",
        "Survey teams are measuring the area of the {disaster} near {place}.",
        "Photo taken this morning in {place}.",
        "Bus routes through {place} follow the weekend timetable.",
        "The council meets on Tuesday to discuss the {disaster}.",
        "Monitoring stations in {place} report every hour.",
    ),
    "positive": (
        "Everyone in {place} has been found safe after the {disaster}!",
        "Wonderful volunteers served hot meals all day in {place}.",
        "The school in {place} reopened today, a week after the {disaster}.",
        "Rescuers brought a whole family out alive in {place}.",
        "Donations for the {disaster} appeal have passed the goal.",
        "So proud of how {place} has pulled together.",
        "Clean water and warm blankets have reached {place}.",
        "We are home again and rebuilding after the {disaster}.",
    ),
}
_SUFFIXES = {
    "negative": ("Heartbreaking.", "People are scared.", "I can't stop crying 😢", "Awful.", ""),
    "neutral": ("Details to follow.", "See the notice board.", "Next update at 6.", "", ""),
    "positive": ("Thank you all!", "What a relief 🙏", "There is hope.", "Great work ❤️", ""),
}


def generate_caption(disaster: str, sentiment: str, rng: random.Random) -> str:
    """Return a random text about `disaster` that expresses `sentiment`."""
    template = rng.choice(_TEMPLATES[sentiment])
    sentence = template.format(disaster=disaster, place=rng.choice(_PLACES))
    return " ".join(filter(None, [sentence, rng.choice(_SUFFIXES[sentiment]), f"#{disaster}"]))
