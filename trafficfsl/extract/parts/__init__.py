"""A folder of Parquet parts that later runs add to."""
