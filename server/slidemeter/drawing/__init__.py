"""What the report and the review page draw with: windows, layers, SVG paths and charts."""
