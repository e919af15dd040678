"""Databases on other machines. Rules run there in that engine's SQL, or here on a copy of the columns they read."""
