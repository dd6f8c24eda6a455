"""The server: its configuration, its start-up, and the ways in by gRPC, the page and DICOM."""
