"""Teaching Slidemeter a lab's own classes of cells, from the embeddings in stored results."""
