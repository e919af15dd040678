"""One module a command, named after it, holding `command`. Each imports its machinery when it runs."""
