"""Other systems that hear from karhutla-dq."""
