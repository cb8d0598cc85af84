"""Taking rows through trees."""
