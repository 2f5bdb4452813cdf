"""Creating labels, with a widget or with TextBlob, and recording label files in a store."""
