"""Runs brokers, clients and faults, and writes down what happens."""
