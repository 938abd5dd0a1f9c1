"""What users declare: tools, agents and budgets."""
