"""The only code that talks to botocore: clients, retries, and the table and bucket gateways."""
