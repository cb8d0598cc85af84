"""What a fit learns of the columns, and how any table is encoded by that."""
