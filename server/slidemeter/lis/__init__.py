"""Results out to the laboratory's systems, as HL7, FHIR or a webhook."""
