"""Types and naming conventions that every stage of reading shares."""
