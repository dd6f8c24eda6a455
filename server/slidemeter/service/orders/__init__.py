"""The way in for orders: HL7 v2 over MLLP."""
