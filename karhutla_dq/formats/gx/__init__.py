"""Great Expectations suites, of 0.x and 1.x."""
