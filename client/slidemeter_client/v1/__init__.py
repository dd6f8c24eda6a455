"""Version 1 of the gRPC interface. `make proto` generates the code from scoring.proto."""
