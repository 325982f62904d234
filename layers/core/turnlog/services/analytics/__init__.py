"""The analytics index: Parquet files that are derived from the table, and queries over them."""
