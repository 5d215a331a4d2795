"""The database and the other files in the state folder."""
