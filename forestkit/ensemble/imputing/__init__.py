"""missForest (Stekhoven and Bühlmann, 2012): filling each column's gaps with a forest on the other columns."""
