"""Inputs of the AWS cost model: us-east-1 list prices, and assumptions that no emulator shows."""

# US dollars.
WRITE_UNIT, READ_UNIT = 0.625e-6, 0.125e-6
TABLE_GB_MONTH, BACKUP_GB_MONTH = 0.25, 0.20
INVOCATION, GB_SECOND = 0.20e-6, 0.0000133334
GATEWAY_REQUEST = 3.50e-6
LOG_GB = 0.50
ALARM_MONTH, METRIC_MONTH, SECRET_MONTH = 0.10, 0.30, 0.40
S3_GB_MONTH, S3_CALL = 0.023, {"PutObject": 5e-6, "ListObjectsV2": 5e-6, "GetObject": 0.4e-6}
DISK_GB_SECOND = 0.0000000309  # past the first 512 MB
QUEUE_REQUEST, SCHEDULED_CALL = 0.40e-6, 1e-6

# Assumed. A function is billed for each call to AWS in full, even if it makes several at once.
CALL_SECONDS = {
    **dict.fromkeys(("BatchGetItem", "Query", "Scan"), 0.01),
    **dict.fromkeys(("BatchWriteItem", "PutItem", "DeleteItem", "SendMessageBatch"), 0.02),
    "TransactWriteItems": 0.05,
    **dict.fromkeys(("GetObject", "ListObjectsV2"), 0.03),
    **dict.fromkeys(("PutObject", "DeleteObjects"), 0.05),
}
DESTINATION_SECONDS = 0.1  # response time of a push destination
SHARDS = 4  # a new on-demand table has four partitions, and each has its own batches
LOG_BYTES_PER_INVOCATION = 1000
IDLE_POLLS_PER_MINUTE = 15  # for each queue: five pollers, 20 seconds a poll
METRICS_PER_ROUTE = 5  # the gateway's, where a route has its own

MILLION, GB, MONTH_SECONDS = 10**6, 2**30, 30 * 86_400
MEGABYTES_PER_CPU = 1769
