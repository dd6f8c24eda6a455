"""Nuclear morphometry: how the size and shape of a tumour's nuclei vary."""
