"""What is checked: the rule model, the rule types, the suite reader and the results."""
