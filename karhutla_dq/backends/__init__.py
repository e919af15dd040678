"""The databases that rules run on."""
