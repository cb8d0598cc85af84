"""A model's report: what it is made from, its charts, and its page."""
