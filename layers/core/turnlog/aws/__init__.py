"""The AWS host: Lambda functions, a DynamoDB table, an S3 bucket and Step Functions."""

import gc

# Imports create only long-lived objects. At the default threshold, GC is 10% of a cold start.
gc.set_threshold(200_000, 10, 10)
