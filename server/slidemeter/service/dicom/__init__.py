"""The way in by DICOM C-STORE."""
