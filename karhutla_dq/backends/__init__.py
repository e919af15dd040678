"""The databases that rules run on. `project/backends.py` lists them, with what each can do."""
