"""The karhutla-dq command: arguments and printing only."""
