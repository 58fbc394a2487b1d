"""From the user's columns to those that the map acts on. None of it depends on labels."""
