"""Help with suites: drafting one, explaining its failures, comparing two, and a first project round them."""
