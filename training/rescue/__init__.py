"""The combiner that makes one forecast of the five sources, and the rescue benchmark."""
