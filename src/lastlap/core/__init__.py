"""Values, formats and settings that every part shares."""
