"""The warehouse's process: Flight SQL, identity, admission and backup."""
