"""Sends the same requests to Kafka and to Chiplog, and compares the replies."""
