"""The assays, a folder each, and what they are built from.

Nothing outside an assay's folder imports it. Everything else finds it in `registry`, and goes by
its declaration (`assay.Assay`) and its findings.
"""
