"""The gRPC server, and its start-up."""
