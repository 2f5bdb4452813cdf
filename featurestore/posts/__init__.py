"""The table of posts, and operations on its texts, images, timestamps and labels."""
